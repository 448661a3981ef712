"""A stream that skips or falls silent without notice, and the sweeps that make up for it."""

from streams.firehose.sources import SOURCES, Source, all_sources
from streams.net.throttle import doubled
from streams.runtime.api.step import Step
from streams.runtime.api.sweeps import start_sweep
from streams.settings import Settings

# The protocol allows gaps in `seq`, so a source that always has them is swept ever more rarely.
_FIRST_REST, _LONGEST_REST = 10.0, 6 * 3600.0
_CALM = 3600.0  # without a gap, after which the rests begin afresh
# A stream that has flowed this long without a lull is not expected to have one.
_STEADY = 600.0
_LULL_PINGS = 3
FAR_BEHIND = 120.0


def note_gap(step: Step, source: Source, reason: str) -> None:
    """Something may have been missed. Sweep now, or when the rest after the last sweep is over."""
    if not source.gap:
        source.gap_at = step.now
        if step.now > source.gap_swept_at + _rest(source) + _CALM:
            source.gap_sweeps = 0
    source.gap = reason
    sweep_if_due(step, source)


def sweep_if_due(step: Step, source: Source) -> None:
    if source.gap and step.now >= source.gap_swept_at + _rest(source):
        start_sweep(step, source.gap)
        source.gap, source.gap_swept_at = "", step.now
        source.gap_sweeps += 1


def _rest(source: Source) -> float:
    return doubled(_FIRST_REST, source.gap_sweeps - 1, _LONGEST_REST) if source.gap_sweeps else 0


def note_flow(settings: Settings, source: Source, now: float) -> None:
    """Something new has arrived."""
    if now - source.flowed_at > _LULL_PINGS * settings.ping_interval:
        source.steady_since = now
    source.flowed_at, source.silences = now, 0


def note_lag(source: Source, lag: float, now: float) -> None:
    source.heard_at, source.lag = now, lag
    source.behind_since = (source.behind_since or now) if lag > FAR_BEHIND else 0


def is_silent(step: Step, settings: Settings, source: Source) -> bool:
    """Whether a stream that answers pings should have sent something, by its past or its peers."""
    overdue = max(source.flowed_at, source.connected_at) + _LULL_PINGS * settings.ping_interval
    if source.kind == "pds" or step.now < overdue:
        return False
    if source.flowed_at - source.steady_since >= _STEADY:
        return True
    peers = (SOURCES.latest(step, host) for host, _ in all_sources(step))
    return any(peer.flowed_at >= overdue for peer in peers if peer)
