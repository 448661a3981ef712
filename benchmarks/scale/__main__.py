import click

from benchmarks.report import json_option, measure, show
from benchmarks.scale import database, huge, index, million, replay, sparse, tenfold
from benchmarks.scale.sizes import Sizes

BENCHMARKS = {
    "tenfold": tenfold.run,
    "huge": huge.run,
    "million": million.run,
    "sparse": sparse.run,
    "disk": sparse.disk,
    "replay": replay.run,
    "index": index.run,
    "database": database.run,
}


@click.command(
    epilog="\b\n" + "\n".join(f"{name:8} {run.__doc__}" for name, run in BENCHMARKS.items())
)
@click.argument("name", type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--size",
    default=1.0,
    type=click.FloatRange(min=0, min_open=True),
    help="Multiply every size by this, as in 0.1 for a quick look.",
)
@json_option
def main(name: str, size: float, as_json: bool) -> None:
    """Run one of the benchmarks of scale."""
    show(measure(BENCHMARKS[name](Sizes(size))), as_json=as_json)


if __name__ == "__main__":
    main()
