"""Turns a batch of Jetstream's events into hints, and moves the cursor in the same checkpoint."""

from collections.abc import Sequence

from streams import metrics
from streams.atproto.errors import Invalid, quoted
from streams.atproto.jetstream import JetstreamEvent, JetstreamNotice, read_event
from streams.firehose import connections, continuity
from streams.firehose.connections import End, Ending
from streams.firehose.follows import Sieve
from streams.firehose.jetstream.connections import give_up_cursor, on_closed
from streams.firehose.jetstream.filters import wanted_collections
from streams.firehose.jetstream.position import Position, keep_position, latest_position
from streams.firehose.jetstream.subscriptions import JetstreamDial
from streams.firehose.sources import SOURCES, Source, save_soon, source_of
from streams.messages import FRAME_FORMAT, FRAME_HINT, FRAME_SOURCE, MAX_HINT_PATHS, Hint
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Step, murmur2
from streams.runtime.api.sweeps import start_sweep
from streams.scope import matches
from streams.settings import Settings
from streams.views.firehose import SourceState

# After this many unreadable messages in a row, the other side is taken to have failed.
_MAX_REFUSED = 100
# Seconds by which two servers' times for one event may differ: an old one ends no silence.
_SKEW = 5


def on_events(
    step: Step, settings: Settings, attempt: JetstreamDial, messages: Sequence[bytes]
) -> bool:
    """Handle uncompressed messages in order. Returns whether the connection is still wanted."""
    host, position = attempt.dial.host, latest_position(step)
    source = source_of(step, attempt.dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return False
    events, ending = _read(step, host, source, position, messages)
    news = _resume(step, attempt, source, position, events)
    hints = _merged(_wanted(step, host, news))
    headers = [FRAME_FORMAT, (FRAME_SOURCE, host.encode()), FRAME_HINT]
    for hint in hints:
        step.send("frames", hint.did, hint.encode(), headers)
        step.urgent = True
    # What a step back brings again does not move the cursor, nor show that the server works.
    stepped_back = attempt.dial.cursor is not None and not attempt.by_seq
    if news and (not stepped_back or news[-1].microseconds / 1e6 > position.seconds):
        _advance(step, settings, attempt, source, position, news[-1])
    commits = sum(hint.kind == "commit" for hint in hints)
    position.count_commits(0 if source.behind_since else commits, step.now)
    continuity.sweep_if_due(step, source)
    keep_position(step, position, source_saved=save_soon(step, host, source))
    if ending is None and position.refused >= _MAX_REFUSED:
        give_up_cursor(step, "unreadable-events")
        ending = Ending(End.ERROR, "it sends messages that are not Jetstream's events")
    if ending:
        SOURCES.put(step, host, source)
        on_closed(step, settings, attempt, ending)
    return ending is None


def _read(
    step: Step, host: str, source: Source, position: Position, messages: Sequence[bytes]
) -> tuple[list[JetstreamEvent], Ending | None]:
    events = []
    for raw in messages:
        try:
            message = read_event(raw)
        except Invalid as error:
            if not position.refused:
                dead_letter(step, host, error.fault, str(error))
            position.refused += 1
            continuity.note_gap(step, source, "unreadable-events")
            continue
        position.refused = 0
        label = message.kind if message.kind in ("error", "unknown") else f"#{message.kind}"
        step.count(metrics.FRAMES, host, label)
        if not isinstance(message, JetstreamNotice):
            events.append(message)
        elif message.kind == "error":
            return events, Ending(End.ERROR, f"it sent the error {quoted(message.name)}")
        elif message.name == "OutdatedCursor" and source.skip_before:
            start_sweep(step, "outdated-cursor")
            source.resuming, source.skip_before = False, 0
    return events, None


def _resume(
    step: Step,
    attempt: JetstreamDial,
    source: Source,
    position: Position,
    events: list[JetstreamEvent],
) -> list[JetstreamEvent]:
    """Hold a connection's first event against the cursor, and leave out what is not new.

    A cursor is inclusive, so unless its own event comes again, the server has moved it.
    """
    if not events:
        return events
    first, cursor = events[0], attempt.dial.cursor or 0
    own = first.microseconds == position.microseconds and first.seq == position.seq
    if source.resuming and attempt.by_seq and not own:
        behind = (first.seq or 0) <= cursor
        continuity.note_gap(step, source, "sequence-reset" if behind else "replay-gap")
    elif source.resuming and first.microseconds > position.microseconds:
        continuity.note_gap(step, source, "replay-gap")
    source.resuming = False
    if attempt.by_seq:
        return events[1:] if own else events
    if source.skip_before:  # a v2 server may begin long before a cursor by time
        start = next((n for n, e in enumerate(events) if e.microseconds >= cursor), len(events))
        source.skip_before = 0 if start < len(events) else source.skip_before
        return events[start:]
    return events


def _wanted(step: Step, host: str, events: list[JetstreamEvent]) -> list[JetstreamEvent]:
    sieve, partitions = Sieve(step), step.partitions["frames"]
    collections = wanted_collections(config_of(step).scope)

    def is_wanted(event: JetstreamEvent) -> bool:
        if event.path and collections and not matches(collections, event.path.partition("/")[0]):
            return False
        key = event.did.encode()
        if sieve.follows(key, murmur2(key) % partitions):
            return True
        return sieve.is_signal(event.path) and sieve.admit(key)

    wanted = list(filter(is_wanted, events))
    step.count(metrics.FRAMES_DROPPED, host, amount=len(events) - len(wanted))
    return wanted


def _merged(events: list[JetstreamEvent]) -> list[Hint]:
    """One hint for the operations of each commit, in each DID's order."""
    hints: list[Hint] = []
    latest: dict[str, Hint] = {}
    for event in events:
        hint = latest.get(event.did)
        if event.path and hint and 0 < len(hint.paths) < MAX_HINT_PATHS and hint.rev == event.rev:
            hint.paths += [] if event.path in hint.paths else [event.path]
            hint.deleted &= event.deleted
            continue
        paths = [event.path] if event.path else []
        hint = Hint(
            did=event.did, kind=event.kind, rev=event.rev, paths=paths, deleted=event.deleted
        )
        hints.append(hint)
        latest[event.did] = hint
    return hints


def _advance(
    step: Step,
    settings: Settings,
    attempt: JetstreamDial,
    source: Source,
    position: Position,
    last: JetstreamEvent,
) -> None:
    if not source.silences or last.microseconds / 1e6 > source.flowed_at + _SKEW:
        continuity.note_flow(settings, source, step.now)
    if attempt.filter_version == position.filter_version:
        position.move_to(last.microseconds, step.now, attempt.dial.host, last.seq)
        source.cursor = last.seq or last.microseconds
    continuity.note_lag(source, max(0, step.now - last.microseconds / 1e6), step.now)
    connections.note_working(step, attempt.dial.host, source)
