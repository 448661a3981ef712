"""What keeps live changes from arriving, in an operator's words."""

from collections.abc import Iterator

from streams.firehose.jetstream.position import BUSY_RATE, position_of
from streams.firehose.sources import IDLE_STATES, NO_SOURCE, Source, all_sources
from streams.runtime.api.config import stored_config
from streams.runtime.api.step import Table
from streams.scope import Activity
from streams.views.firehose import SourceState
from streams.views.problems import Problem

# A stream that is back within this many seconds and attempts was never a problem.
_BLIP_SECONDS, _BLIP_FAILURES = 15, 3
# A source whose gaps have taken this many sweeps in a row just does not use every number.
_SPARSE = 8


def problems_of(table: Table, now: float) -> Iterator[Problem]:
    config = stored_config(table)
    if Activity.FIREHOSE in config.paused:
        return  # the gateway tells of a pause
    live = {host: row for host, row in all_sources(table) if row.state not in IDLE_STATES}
    found = [each for host, row in live.items() if (each := _of_source(host, row, now))]
    yield from found
    yield from (_gap(host, row) for host, row in live.items() if _awaits_sweep(row))
    stopped = {each.subject: each.since for each in found if each.kind != "source-behind"}
    if stopped and (config.jetstreams or stopped.keys() >= set(config.sources)):
        yield Problem(
            kind="no-live-source",
            since=max(stopped.values()),
            message="No source is delivering, so no live changes arrive.",
            remedy="Mend a source, or add another with `--relay` or `--jetstream`. "
            "What was missed is fetched afterwards.",
        )
    if since := NO_SOURCE.get(table):
        yield Problem(
            kind="no-live-source",
            since=since,
            message="No relay, PDS or Jetstream is configured, so no live changes arrive.",
            remedy="Name one with `--relay` or `--jetstream`.",
        )
    if since_busy := position_of(table).busy_since:
        yield Problem(
            kind="jetstream-busy",
            since=since_busy,
            message=f"Jetstream brings over {BUSY_RATE} wanted commits a second, and each is "
            "proven by a request to its PDS. The firehose would be cheaper and sooner.",
            remedy="Follow a relay: give `--relay`, and leave out `--jetstream`.",
        )


def _awaits_sweep(source: Source) -> bool:
    return bool(source.gap) and (source.gap != "sequence-gap" or source.gap_sweeps < _SPARSE)


def _gap(host: str, source: Source) -> Problem:
    return Problem(
        kind="source-gaps",
        subject=host,
        since=source.gap_at,
        message=f"The stream from {host} keeps leaving changes out, or sending unreadable ones.",
        remedy="A sweep will find them, but sweeps grow rarer while this goes on. "
        "If it lasts, follow another source.",
    )


def _of_source(host: str, source: Source, now: float) -> Problem | None:
    def problem(kind: str, since: float, message: str, remedy: str) -> Problem:
        return Problem(kind=kind, subject=host, since=since or now, message=message, remedy=remedy)

    another = "`--jetstream`" if source.kind == "jetstream" else "`--relay`"
    if source.state is SourceState.REFUSED:
        return problem(
            "source-refused",
            source.down_since,
            f"{host} refuses its stream for want of permission: {source.error}.",
            "Put a token for it in the file that `--grants-file` names, or remove this source.",
        )
    if source.silences > 1:
        return problem(
            "source-silent",
            source.flowed_at or source.connected_at,
            f"{host} accepts connections but has stopped sending changes.",
            f"Tell its operator, or name another with {another}. Sweeps find changes meanwhile.",
        )
    if source.state is SourceState.CONNECTED:
        if not source.behind_since or now - source.behind_since < _BLIP_SECONDS:
            return None
        return problem(
            "source-behind",
            source.behind_since,
            f"The stream from {host} is {source.lag / 60:,.0f} min behind.",
            "If that is falling, wait. If not, give the `firehose` worker more CPU or bandwidth, "
            f"or name another source with {another}.",
        )
    lasting = source.down_since and now - source.down_since >= _BLIP_SECONDS
    if not (lasting or source.failures >= _BLIP_FAILURES):
        return None
    return problem(
        "source-down",
        source.down_since,
        f"There is no stream from {host}: {source.error or 'it has not answered yet'}.",
        f"It is dialled again by itself. If this lasts, check its address and this machine's "
        f"network, or name another with {another}.",
    )
