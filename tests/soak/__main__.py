"""`python -m tests.soak --minutes N`: see docs/development.md."""

import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.soak.run import soak

POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@click.option("--minutes", type=POSITIVE, required=True, help="How long the faults go on.")
@click.option("--seed", type=int, help="Picks the history and the faults.  [default: random]")
@click.option("--rate", type=POSITIVE, default=10, show_default=True, help="Actions a second.")
@click.option("--keep", is_flag=True, help="Keep the logs and the data even if it passes.")
def main(minutes, seed, rate, keep):
    """Sync a simulated network under random faults. Exits with 0 only if the copy ends right."""
    for name in [name for name in os.environ if name.startswith(("STANDPIPE_", "TAP_"))]:
        del os.environ[name]
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="standpipe-soak-"))
    click.echo(f"Soaking for {minutes:g} min with seed {seed}, in {folder}")
    counts, failures = soak(folder, minutes * 60, seed, rate)
    for what, count in sorted(counts.items()):
        click.echo(f"{count:>9,}  {what}")
    if failures:
        click.echo("\n".join(failures))
        click.echo(f"FAILED with seed {seed}. The logs and the data are in {folder}")
        sys.exit(1)
    if not keep:
        shutil.rmtree(folder)
    click.echo(f"PASSED with seed {seed}")


if __name__ == "__main__":
    main()
