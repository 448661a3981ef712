"""The live lines at the foot of a terminal. Logs scroll above them."""

from contextlib import suppress

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table

from streams.cli.output import console, summary
from streams.gateway.http.schemas import InstanceStatus

_BAR_WIDTH = 24


class Panel:
    """It appears with its first content."""

    def __init__(self) -> None:
        self._live = Live(
            console=console.console(stderr=True), refresh_per_second=4, transient=True
        )
        self._spinner = Spinner("dots")

    def stage(self, doing: str, share: float = 1) -> None:
        """Show what is under way, with a bar while `share` of it is below 1."""
        self._spinner.update(text=console.text(doing))
        self._show(self._spinner if share >= 1 else _beside(_bar(share, 1), self._spinner))

    def status(self, status: InstanceStatus, url: str) -> None:
        rows: list[tuple[str, object]] = [("", " ")]
        rows += [("Problem", console.text(problem, "red")) for problem in summary.problems(status)]
        if progress := status.backfill:
            bar = _bar(progress.synced, progress.synced + progress.waiting + progress.failed or 1)
            rows.append(("Backfill", _beside(bar, console.text(summary.backfill(progress)))))
        if totals := status.repos:
            rows += [
                ("Repos", summary.repos(totals)),
                ("Records", f"{totals.records:,}"),
                ("Events", summary.events(totals, status.events_per_second)),
            ]
        if status.database:
            rows.append(("Database", summary.database(status.database)))
        sources = summary.followed(status)
        rows += [("Source", f"{view.source}: {summary.source(view)}") for view in sources]
        if status.troubled_hosts:
            rows.append(("Hosts", console.text("some in trouble: `standpipe hosts`", "yellow")))
        rows.append(("", console.text(f"{url} has more. Ctrl-C stops.", "dim")))
        self._show(console.facts(rows))

    def close(self) -> None:
        with suppress(OSError):  # the terminal may have hung up
            self._live.stop()

    def _show(self, content: RenderableType) -> None:
        self._live.update(content)
        with suppress(OSError):
            self._live.start(refresh=True)


def _bar(done: float, total: float) -> ProgressBar:
    return ProgressBar(total, done, width=_BAR_WIDTH)


def _beside(*parts: RenderableType) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(*parts)
    return row
