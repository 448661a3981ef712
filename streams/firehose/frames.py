"""Routes a batch of frames by DID, and moves the cursor.

A frame is only peeked at here. Repeats and frames out of order are passed on: `repos` knows each
repo's revision, while a `seq` is only the source's word. So commits need no transaction, and their
cursor is saved a moment later. Any other frame would be news again if it were repeated: it shares a
transaction with its cursor.
"""

from collections import Counter
from collections.abc import Sequence
from zlib import crc32

from streams import metrics
from streams.atproto.errors import Invalid, quoted
from streams.atproto.frames import FrameHeader, frame_seconds, peek
from streams.firehose import continuity
from streams.firehose.connections import End, Ending, end, note_working
from streams.firehose.follows import Sieve
from streams.firehose.sources import SOURCES, Dial, Source, save_soon, source_of
from streams.messages import FRAME_FORMAT, FRAME_FROM_PDS, FRAME_SOURCE
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Incoming, Output, Step, murmur2
from streams.runtime.api.sweeps import start_sweep
from streams.settings import Settings
from streams.views.firehose import SourceState

_TYPES = frozenset({"#commit", "#sync", "#identity", "#account", "#info", "error"})
# A stream may be refused by an error frame, after the upgrade.
_REFUSALS = frozenset(
    {
        "AuthMissing",
        "AuthenticationRequired",
        "ExpiredToken",
        "InvalidToken",
        "Forbidden",
        "ScopeMissingError",
    }
)
# A frame's time is its PDS's, and some clocks are wrong: lag goes by the newest of this many.
_LAG_SAMPLE = 8
_MAX_REFUSED_SUMS = 32
# Seconds for which the cursor may trail commits that were sent. A restart sends those again.
CURSOR_TRAILS = 1.0


def on_frames(step: Step, settings: Settings, dial: Dial, frames: Sequence[bytes]) -> bool:
    """Handle WebSocket messages in order. Returns whether the connection is still wanted."""
    source = source_of(step, dial)
    if source is None or source.state is not SourceState.CONNECTED:
        return False
    headers = [FRAME_FORMAT, (FRAME_SOURCE, dial.host.encode())]
    headers += [FRAME_FROM_PDS] if source.kind == "pds" else []
    partitions = step.partitions["frames"]
    outputs: list[Output] = []
    sieve = Sieve(step) if config_of(step).follows_by_did else None
    dropped, unnumbered = 0, len(source.refused_sums)
    seen: list[FrameHeader] = []
    cursor, latest, ending = None, b"", None
    for raw in frames:
        try:
            header = peek(raw)
        except Invalid as error:
            _refuse(step, dial.host, source, error, Incoming("frames", None, raw, headers))
            continue
        seen.append(header)
        if header.seq is None:
            if ending := _on_notice(step, source, header):
                break
            continue
        if source.skip_before and _is_history(step, dial, source, header):
            cursor, latest = header.seq, raw
            continue
        if source.resuming and _resume(step, source, header.seq, raw):
            continue
        if source.refused_sums:
            source.refused_sums = ()
        cursor, latest = header.seq, raw
        if header.did is not None:
            key = header.did.encode()
            partition = murmur2(key) % partitions
            if (
                sieve is None
                or sieve.follows(key, partition)
                or (sieve.may_signal(header.type, raw) and sieve.admit(key))
            ):
                outputs.append(("frames", partition, key, raw, headers))
            else:
                dropped += 1
    _send(step, dial, outputs, seen)
    _count(step, dial.host, seen)
    step.count(metrics.FRAMES_DROPPED, dial.host, amount=dropped)
    if cursor is not None:
        _check_for_gap(step, source, seen, cursor - len(frames) - unnumbered)
        _advance(source, cursor, latest, seen[-_LAG_SAMPLE:], step.now)
        continuity.note_flow(settings, source, step.now)
        continuity.sweep_if_due(step, source)
        note_working(step, dial.host, source)
    if ending is None:
        _keep(step, dial, source)
        return True
    if source.lost:
        source.cursor = None
    end(step, settings, dial, source, ending)
    return False


def on_lull(step: Step, dial: Dial) -> None:
    """No frame has come for a moment: let the cursor catch up."""
    if step.memo.pop(_trailing(dial), None) and (source := source_of(step, dial)):
        SOURCES.put(step, dial.host, source)


def _keep(step: Step, dial: Dial, source: Source) -> None:
    if _trailing(dial) not in step.memo:
        save_soon(step, dial.host, source)
    elif save_soon(step, dial.host, source, CURSOR_TRAILS):
        del step.memo[_trailing(dial)]


def _trailing(dial: Dial) -> str:
    return f"trailing {dial.host}"


def _send(step: Step, dial: Dial, outputs: list[Output], seen: list[FrameHeader]) -> None:
    step.extend(outputs)
    others = {header.did.encode() for header in seen if header.did and header.type != "#commit"}
    if outputs and others.isdisjoint(output[2] for output in outputs):
        step.repeatable += len(outputs)
        step.memo[_trailing(dial)] = True


def _count(step: Step, host: str, seen: list[FrameHeader]) -> None:
    for kind, count in Counter([header.type for header in seen]).items():
        step.count(metrics.FRAMES, host, kind if kind in _TYPES else "unknown", amount=count)


def _check_for_gap(step: Step, source: Source, seen: list[FrameHeader], start: int) -> None:
    """`start` is where the cursor would be if a batch's frames were numbered without a gap."""
    before = source.cursor or next(header.seq for header in seen if header.seq) - 1
    if start > before and not source.jump_swept:
        continuity.note_gap(step, source, "sequence-gap")
    source.jump_swept = False


def _advance(source: Source, seq: int, raw: bytes, newest: list[FrameHeader], now: float) -> None:
    times = [at for header in newest if header.time and (at := frame_seconds(header.time))]
    source.cursor, source.cursor_sum, source.replayable = seq, crc32(raw), True
    continuity.note_lag(source, max(0, now - max(times, default=now)), now)


def _resume(step: Step, source: Source, seq: int, raw: bytes) -> bool:
    """Hold a connection's first frame against the cursor. Returns whether it is the cursor's own.

    A relay announces neither a cursor that is ahead of it nor one that it no longer holds.
    """
    cursor = source.cursor or 0
    repeated = seq == cursor and crc32(raw) == source.cursor_sum
    if seq <= cursor and not repeated:
        start_sweep(step, "sequence-reset")
    elif source.long_away and seq > cursor + 1:
        start_sweep(step, "replay-gap")
        source.jump_swept = True
    source.resuming = source.long_away = False
    return repeated


def _is_history(step: Step, dial: Dial, source: Source, header: FrameHeader) -> bool:
    """Whether a replay from cursor 0 is still at frames from before we first listened.

    Passed on, they would announce old changes of status again. They are told by a clock that may
    be wrong, so leaving them out takes a sweep, once: after them there is a real cursor.
    """
    sent = frame_seconds(header.time or "")
    if dial.cursor != 0 or sent is None or sent >= source.skip_before:
        source.skip_before = 0
        return False
    if source.resuming:
        start_sweep(step, "old-replay")
        source.resuming = source.long_away = False
    return True


def _on_notice(step: Step, source: Source, notice: FrameHeader) -> Ending | None:
    if notice.type == "#info" and notice.name == "OutdatedCursor" and source.resuming:
        start_sweep(step, "outdated-cursor")
        source.jump_swept = True
        source.resuming = source.long_away = False
    if notice.type != "error":
        return None
    if notice.name == "FutureCursor":
        source.lost = "future-cursor"
    reason = End.REFUSED if notice.name in _REFUSALS else End.ERROR
    return Ending(reason, f"it sent the error {quoted(notice.name or '')}")


def _refuse(step: Step, host: str, source: Source, error: Invalid, frame: Incoming) -> None:
    """Dead-letter a frame, once: having no `seq`, it comes again until another follows it."""
    checksum = crc32(frame.value)
    if source.resuming and checksum in source.refused_sums:
        return
    source.refused_sums = (*source.refused_sums, checksum)[-_MAX_REFUSED_SUMS:]
    dead_letter(step, host, error.fault, str(error), frame)
