"""The beginning and the end of a connection: when to sweep, and when to dial again."""

import logging
from enum import StrEnum
from typing import NamedTuple

from streams import metrics
from streams.atproto.errors import Fault
from streams.firehose.sources import SOURCES, Dial, Kind, Source, announce, source_of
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


class End(StrEnum):
    """Why a stream ended or did not open. The values are metric labels."""

    UNREACHABLE = "unreachable"
    REJECTED = "rejected"  # any other HTTP answer
    REFUSED = "refused"
    RATE_LIMITED = "rate-limited"
    CLOSED = "closed"
    DEAD = "dead"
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
        source.long_away = False
    else:
        source.long_away |= behind > settings.long_absence
    announce(step, dial.host, source)
    source.state, source.lost, source.retry_at = SourceState.CONNECTED, "", 0
    source.resuming = source.cursor is not None
    source.heard_at, source.lag = step.now, behind
    SOURCES.put(step, dial.host, source)
    step.after_commit(lambda: log.info("Following %s (%s)", dial.host, kind))


def on_quiet(step: Step, dial: Dial) -> None:
    """The other side answers pings and has nothing to send."""
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return
    if source.cursor is None and source.replayable:
        # The window of a source this quiet is cheaper to replay than the network is to sweep.
        source.cursor, source.skip_before = 0, source.heard_at - 1  # frames' times are rounded
    elif source.cursor:
        source.skip_before = 0
    source.heard_at, source.lag, source.failures, source.error = step.now, 0, 0, ""
    SOURCES.put(step, dial.host, source)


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
    if ending.detail != source.error:
        step.after_commit(lambda: log.warning("No stream from %s: %s", dial.host, ending.detail))
    source.failures += 1
    source.retry_at, source.error = max(step.now + delay, ending.not_before), ending.detail
    announce(step, dial.host, source)
    SOURCES.put(step, dial.host, source)
    step.count(metrics.DISCONNECTS, dial.host, ending.reason)
