"""The beginning and the end of a connection: when to sweep, and when to dial again."""

import logging
from enum import StrEnum
from typing import NamedTuple

from streams import metrics
from streams.atproto.errors import Fault
from streams.firehose import continuity
from streams.firehose.sources import (
    SOURCES,
    Dial,
    Kind,
    Source,
    announce,
    hang_up,
    save_soon,
    source_of,
)
from streams.messages import Sweep
from streams.net.handles import is_outage
from streams.net.outcomes import Failure, Outcome, Reply
from streams.net.rate_limits import pause_end
from streams.net.throttle import doubled
from streams.net.urls import xrpc
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step
from streams.runtime.api.sweeps import start_sweep
from streams.settings import Settings
from streams.views.firehose import SourceState

log = logging.getLogger(__name__)

JETSTREAM_WINDOW = 24 * 3600.0  # a legacy server's; a v2 server's is longer
_QUIET_SAVE_INTERVAL = 120.0
# A socket can answer pings while the stream behind it is stuck, and a new one costs little.
_LONGEST_QUIET = 900.0


class End(StrEnum):
    """Why a stream ended or did not open. The values are metric labels."""

    UNREACHABLE = "unreachable"
    REJECTED = "rejected"  # any other HTTP answer
    REFUSED = "refused"
    RATE_LIMITED = "rate-limited"
    CLOSED = "closed"
    DEAD = "dead"
    SILENT = "silent"  # it answers pings, and sends nothing when it should
    ERROR = "error"  # an error frame
    OVERSIZE = "oversize"  # a message too large even to be read and set aside


class Ending(NamedTuple):
    reason: End
    detail: str
    not_before: float = 0


def describe_url(host: str) -> str:
    return xrpc(host, "com.atproto.server.describeServer")


def kind_of(described: Outcome) -> Kind:
    """Only a PDS describes itself. An outage tells nothing, and no stream is opened on nothing."""
    if isinstance(described, Failure) or (is_outage(described) and described.status != 501):
        return "unknown"
    if not described.ok:
        return "relay"
    description = described.json()
    if description is None:
        return "unknown"
    return "pds" if description.keys() & {"did", "availableUserDomains"} else "relay"


def replay_window(source: Source, settings: Settings) -> float:
    if source.kind == "jetstream":
        return JETSTREAM_WINDOW
    return settings.pds_replay_window if source.kind == "pds" else settings.replay_window


def on_connected(step: Step, settings: Settings, dial: Dial, kind: Kind) -> None:
    """The stream is open. A sweep that begins only now leaves no gap between itself and it."""
    source = source_of(step, dial)
    if source is None:
        return
    source.kind = kind
    behind = source.behind(step.now) or 0
    if source.cursor is None and not source.announced:
        # Its listing has not begun, so only repos that are tracked already can have missed a frame.
        step.broadcast("repos-commands", Sweep(reason="new-source", at=step.now).encode())
    elif source.cursor is None:
        start_sweep(step, source.lost or "no-cursor")
    elif behind > replay_window(source, settings):
        start_sweep(step, "window-passed")  # a quiet relay would never show it by a frame
        source.long_away, source.jump_swept = False, True
    else:
        source.long_away |= behind > settings.long_absence
    source.lost, source.resuming = "", source.cursor is not None
    begin(step, dial, source, behind)


def begin(step: Step, dial: Dial, source: Source, lag: float) -> None:
    """Save `source` as connected."""
    if source.state is SourceState.NEW or not source.connected_at:
        step.after_commit(lambda: log.info("Following %s (%s)", dial.host, source.kind))
    announce(step, dial.host, source)
    source.state, source.retry_at, source.connected_at = SourceState.CONNECTED, 0, step.now
    source.down_since = source.down_since if source.failures else 0
    source.behind_since = 0
    continuity.note_lag(source, lag, step.now)
    SOURCES.put(step, dial.host, source)


def note_working(step: Step, host: str, source: Source) -> None:
    """An open connection has proved itself, so the failures before it are over."""
    if source.failures and not source.silences:
        step.after_commit(lambda: log.info("The stream from %s is back", host))
        source.failures, source.error, source.down_since = 0, "", 0


def on_quiet(step: Step, settings: Settings, dial: Dial) -> None:
    """The other side answers pings and has nothing to send."""
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return
    if continuity.is_silent(step, settings, source):
        end_silence(step, settings, dial, source)
        return
    if source.cursor is None and source.replayable:
        # The window of a source this quiet is cheaper to replay than the network is to sweep.
        source.cursor, source.skip_before = 0, source.heard_at - 1  # frames' times are rounded
    elif source.cursor:
        source.skip_before = 0
        if step.now - max(source.flowed_at, source.connected_at) > _LONGEST_QUIET:
            hang_up(source, step.now)
    rest(step, dial, source)


def rest(step: Step, dial: Dial, source: Source) -> bool:
    """Note that a stream has caught up. Returns whether its row was written."""
    stored = SOURCES.get(step, dial.host)
    settled = stored is not None and (stored.cursor, stored.lag) == (source.cursor, 0)
    continuity.note_lag(source, 0, step.now)
    continuity.sweep_if_due(step, source)
    note_working(step, dial.host, source)
    return save_soon(step, dial.host, source, _QUIET_SAVE_INTERVAL if settled else 0)


def end_silence(step: Step, settings: Settings, dial: Dial, source: Source) -> None:
    """Try a new connection, and if that has been tried, find the changes another way."""
    if source.silences:
        continuity.note_gap(step, source, "silent-source")
    source.epoch, source.silences = source.epoch + 1, source.silences + 1
    end(step, settings, dial, source, Ending(End.SILENT, "it answers pings but sends nothing"))


def on_failed(step: Step, settings: Settings, dial: Dial, outcome: Outcome) -> None:
    """The stream did not open."""
    ending = Ending(End.UNREACHABLE, outcome.detail)
    if isinstance(outcome, Reply) and outcome.status == 429:
        ending = Ending(End.RATE_LIMITED, outcome.detail, pause_end(outcome, settings, step.now))
        step.count(metrics.RATE_LIMITS, step.role)
    elif isinstance(outcome, Reply):
        ending = Ending(End.REFUSED if outcome.refused else End.REJECTED, outcome.detail)
    if source := source_of(step, dial):
        end(step, settings, dial, source, ending)


def on_closed(step: Step, settings: Settings, dial: Dial, ending: Ending) -> None:
    """An open stream has ended, and all its frames have been handled."""
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return
    if ending.reason is End.OVERSIZE:
        # Its `seq` was never read, so the only sure way past it is to go on from the present.
        dead_letter(step, dial.host, Fault.TOO_LARGE, ending.detail)
        source.cursor, source.lost, source.replayable = None, "oversize-frame", False
    end(step, settings, dial, source, ending)


def end(step: Step, settings: Settings, dial: Dial, source: Source, ending: Ending) -> None:
    """Save `source` as disconnected, with the time of its next attempt."""
    if ending.reason is End.REFUSED:
        delay = settings.refusal_delay
        source.state, source.grant = SourceState.REFUSED, dial.grant
        step.count(metrics.REFUSALS, "stream")
    else:
        delay = doubled(settings.redial_delay, source.failures, settings.redial_max_delay)
        source.state = SourceState.WAITING
    if not source.failures:
        step.after_commit(lambda: log.warning("No stream from %s: %s", dial.host, ending.detail))
    source.failures, source.down_since = source.failures + 1, source.down_since or step.now
    source.retry_at, source.error = max(step.now + delay, ending.not_before), ending.detail
    announce(step, dial.host, source)
    SOURCES.put(step, dial.host, source)
    step.count(metrics.DISCONNECTS, dial.host, ending.reason)
