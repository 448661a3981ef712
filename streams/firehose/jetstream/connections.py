"""The beginning and the end of a connection to a Jetstream: when to sweep, and to fail over."""

from streams.atproto.errors import Fault
from streams.firehose import connections, continuity
from streams.firehose.connections import End, Ending
from streams.firehose.jetstream.position import (
    POSITION,
    Position,
    keep_position,
    latest_position,
    position_of,
    refilter,
)
from streams.firehose.jetstream.subscriptions import JetstreamDial
from streams.firehose.sources import SOURCES, Dial, Source, all_sources, hang_up, source_of
from streams.messages import Sweep
from streams.net.outcomes import Outcome, Reply
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step
from streams.runtime.api.sweeps import start_sweep
from streams.settings import Settings
from streams.views.firehose import SourceState

# A quiet stream's cursor follows our own clock at this distance, so that it never grows too old.
_QUIET_MARGIN = 600.0
# A server that replays and finds nothing is quiet too. It is taken to be at least this fast.
_REPLAY_SPEED = 10
_FAILURES_BEFORE_FAILOVER = 2
# What describes the live stream rather than one server. All may follow a relay that has stopped.
_INHERITED = {
    *("announced", "down_since", "heard_at", "lag"),
    *("flowed_at", "steady_since", "silences"),
    *("gap", "gap_at", "gap_swept_at", "gap_sweeps"),
}


def on_connected(step: Step, settings: Settings, attempt: JetstreamDial) -> None:
    dial, position = attempt.dial, position_of(step)  # as it was dialled, without what is held
    source = source_of(step, dial)
    if source is None:
        return
    behind = max(0, step.now - position.seconds) if dial.cursor else 0
    source.resuming = bool(dial.cursor) and position.repeats and position.host == dial.host
    source.skip_before = 0 if attempt.by_seq else (dial.cursor or 0) / 1e6
    if dial.cursor is None:
        _sweep_without_cursor(step, position)
        position.move_to(round(step.now * 1e6), step.now)
    elif behind > connections.JETSTREAM_WINDOW and not attempt.by_seq:
        start_sweep(step, "window-passed")
        source.resuming = False
    elif behind > settings.long_absence and not (source.resuming or attempt.dictionary):
        start_sweep(step, "replay-gap")  # `/subscribe` moves a cursor up without a word
    position.lost, position.refused, position.dialled_version = "", 0, attempt.filter_version
    position.counted_from, position.commits = step.now, 0
    POSITION.put(step, "", position)
    connections.begin(step, dial, source, min(behind, source.behind(step.now) or 0))
    refilter(step)


def _sweep_without_cursor(step: Step, position: Position) -> None:
    if any(source.announced for _, source in all_sources(step)):
        start_sweep(step, position.lost or "no-cursor")
    else:  # no listing has begun, so only repos that are tracked already can have missed a change
        step.broadcast("repos-commands", Sweep(reason="new-source", at=step.now).encode())


def on_quiet(step: Step, settings: Settings, attempt: JetstreamDial) -> None:
    """The other side answers pings and has nothing to send."""
    dial, position = attempt.dial, latest_position(step)
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return
    if not attempt.by_did and continuity.is_silent(step, settings, source):
        if len(config_of(step).jetstreams) > 1:
            continuity.note_gap(step, source, "silent-source")  # its times may have been late
        connections.end_silence(step, settings, dial, source)
        _fail_over(step, dial, at_once=True)
        return
    if source.resuming:  # the cursor's own event has not come again
        continuity.note_gap(step, source, "replay-gap")
        source.resuming = False
        position.move_to(position.microseconds, position.noted_at)
    reached = position.seconds + _REPLAY_SPEED * (step.now - source.heard_at)
    reached = min(reached, step.now - _QUIET_MARGIN)
    if reached > position.seconds and attempt.filter_version == position.filter_version:
        position.move_to(round(reached * 1e6), step.now)
    position.count_commits(0, step.now)
    keep_position(step, position, source_saved=connections.rest(step, dial, source))


def on_failed(step: Step, settings: Settings, dial: Dial, outcome: Outcome) -> None:
    """The stream did not open."""
    source = source_of(step, dial)
    if source is None:
        return
    if dial.cursor and isinstance(outcome, Reply) and outcome.error == "CursorTooOld":
        give_up_cursor(step, "outdated-cursor")
        hang_up(source, step.now)
        SOURCES.put(step, dial.host, source)
        return
    connections.on_failed(step, settings, dial, outcome)
    _fail_over(step, dial, at_once=isinstance(outcome, Reply) and outcome.status == 429)


def on_closed(step: Step, settings: Settings, attempt: JetstreamDial, ending: Ending) -> None:
    """An open stream has ended, and all its events have been handled."""
    dial = attempt.dial
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return
    POSITION.put(step, "", latest_position(step))
    if ending.reason is End.OVERSIZE:
        dead_letter(step, dial.host, Fault.TOO_LARGE, ending.detail)
        give_up_cursor(step, "oversize-frame")
    connections.end(step, settings, dial, source, ending)
    _fail_over(step, dial, at_once=False)


def give_up_cursor(step: Step, reason: str) -> None:
    """Go on from the present, and sweep once the stream is open again."""
    position = latest_position(step)
    position.give_up(reason)
    POSITION.put(step, "", position)


def _fail_over(step: Step, dial: Dial, *, at_once: bool) -> None:
    """Turn to the Jetstream that may be dialled soonest. One failure alone is no reason."""
    rows: dict[str, Source] = dict(all_sources(step))
    failed = rows[dial.host]
    others = [host for host in config_of(step).jetstreams if host != dial.host and host in rows]
    at_once |= failed.state is SourceState.REFUSED
    if not others or not (at_once or failed.failures >= _FAILURES_BEFORE_FAILOVER):
        return
    host = min(others, key=lambda other: rows[other].retry_at)
    successor = rows[host]
    if successor.retry_at > failed.retry_at:
        return
    successor = successor.model_copy(update=failed.model_dump(include=_INHERITED))
    failed.state, successor.state = SourceState.STANDBY, SourceState.WAITING
    failed.gap = ""
    SOURCES.put(step, dial.host, failed)
    SOURCES.put(step, host, successor)
