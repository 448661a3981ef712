"""A local table as a copy of its changelog: following it, and knowing when to start afresh."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from pydantic import ConfigDict, Field

from streams.runtime.api.rows import Row, encode_row
from streams.runtime.api.step import Table
from streams.runtime.errors import StorageError
from streams.runtime.kafka.fetcher import FetchedBatch

log = logging.getLogger(__name__)

# The last record of every checkpoint.
CHECKPOINT = b"\0checkpoint"
# What a new owner commits, so as to know when it has read all that came before.
BARRIER = b"\0barrier"
# On disk only.
_PROGRESS = b"\0progress"
# A copy with fewer records than this left to apply can take over at once.
WARM_WITHIN = 20_000
_SAVE_INTERVAL = 60
_AHEAD = "it is ahead of its changelog"
_REWRITTEN = "its changelog has been rewritten"


class LocalTable(Table, Protocol):
    """Where a partition's rows are kept: a `Store`, or memory in tests."""

    def write(self, changes: Mapping[bytes, bytes | None]) -> None: ...

    def wipe(self) -> None: ...

    def check(self) -> None:
        """Raise `StorageError` if any read or write has failed."""


class CheckpointRecord(Row):
    """The offset to read next from each input topic, and an id drawn once for the changelog.

    The id tells the changelog from any other of the same name.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    changelog_id: str = Field(validation_alias="lineage", serialization_alias="lineage")
    offsets: dict[str, int] = Field(
        default={}, validation_alias="watermarks", serialization_alias="watermarks"
    )
    # By topic and partition: the offset after the last record that was sent there, at the least.
    ends: dict[str, dict[int, int]] = Field(default={})
    # The fingerprint of the last record sent to the role's own topic.
    last_output: int | None = None
    # No input that was read has a later timestamp. Zero if none of these three is known.
    newest: float = 0


class _RestorePosition(Row):
    checkpoint_offset: int | None = None
    current_at: float = 0


class ChangelogRestorer:
    """Applies a changelog to a store, and wipes a store that is not a valid copy of it.

    A store is valid only once the changelog has shown a checkpoint with the same id, at or
    after the store's last. That rules out another cluster, a topic made anew and a broker that
    lost its tail. A store is also wiped if it has not been current for `tombstone_life` seconds,
    because it may have missed deletions that compaction has since removed.
    """

    def __init__(self, store: LocalTable, name: str, tombstone_life: float, now: float) -> None:
        self.store = store
        self.lost_tail = False  # the changelog has lost what the store had; for the owner to reset
        self._lost_id = ""  # of that changelog
        self._name = name
        self.tombstone_life = tombstone_life
        with suppress(StorageError):  # which the store remembers
            self.load(now)

    def load(self, now: float) -> None:
        """Go on from what the store says that it holds."""
        self.position = 0
        self.end: int | None = None
        self._validated = False
        self._saved_at = now
        self._progress = _RestorePosition(current_at=now)
        saved = self.store.get(_PROGRESS)
        if saved:
            self._progress = _RestorePosition.model_validate_json(saved)
        if saved and self._progress.checkpoint_offset is None:
            self._wipe("its restore was cut short", now)
        self.rewind()

    @property
    def remaining(self) -> int:
        return max((self.end or 0) - self.position, 0)

    @property
    def warm(self) -> bool:
        return self.end is not None and self.remaining < WARM_WITHIN

    def checkpointed(self) -> CheckpointRecord | None:
        value = self.store.get(CHECKPOINT)
        return None if value is None else CheckpointRecord.model_validate_json(value)

    def rewind(self) -> None:
        """Read again from the last checkpoint, so that the store is validated afresh."""
        if self._progress.checkpoint_offset is not None:
            self.position, self._validated = self._progress.checkpoint_offset, False

    def follow(self, batch: FetchedBatch) -> int:
        """Apply a batch of the changelog, and return how many records were new."""
        if batch.start != self.position:
            return 0
        changes: dict[bytes, bytes | None] = {m.key: m.value for m in batch.messages if m.key}
        if reason := self._why_invalid(batch, changes.get(CHECKPOINT)):
            self._wipe(reason, batch.at)
            self.position = batch.position if batch.offset_out_of_range else 0
            return 0
        known = self._repeats(batch)
        if CHECKPOINT in changes:
            pairs = zip(reversed(batch.messages), reversed(batch.offsets), strict=True)
            self._progress.checkpoint_offset = next(at for m, at in pairs if m.key == CHECKPOINT)
            self._validated = True
            if self.lost_tail:  # unless the store was of another changelog, as before a move
                theirs = CheckpointRecord.model_validate_json(changes[CHECKPOINT] or b"")
                self.lost_tail = theirs.changelog_id == self._lost_id
        self.position, self.end = batch.position, batch.end
        if batch.position >= batch.end:
            self.current(batch.at)
        if changes:
            self._write(changes)
        return len(batch.messages) - known

    def reached(self, barrier: int, now: float) -> bool:
        """Whether the store is exactly the changelog up to the barrier at that offset."""
        if self.position <= barrier:
            return False
        if self._progress.checkpoint_offset is not None and not self._validated:
            self._wipe(_AHEAD, now)
            return False
        return True

    def commit(self, changes: Mapping[bytes, bytes | None], last: int, now: float) -> None:
        """Apply what this worker has just committed, the last record of it at offset `last`."""
        self._progress = _RestorePosition(checkpoint_offset=last, current_at=now)
        self.position = self.end = last + 1
        self._write(changes)

    def current(self, now: float) -> None:
        """Note that the store lacked nothing at `now`."""
        self._progress.current_at = now
        if now - self._saved_at > _SAVE_INTERVAL:
            self._write({})

    def _why_invalid(self, batch: FetchedBatch, checkpoint: bytes | None) -> str | None:
        if batch.offset_out_of_range:
            return _AHEAD if batch.start > batch.end else "its changelog no longer has its offset"
        if batch.start and batch.at - self._progress.current_at > self.tombstone_life:
            return "it has been away for longer than deletions are kept"
        if self._validated or (ours := self.checkpointed()) is None:
            return None
        theirs = CheckpointRecord.model_validate_json(checkpoint) if checkpoint else ours
        if theirs.changelog_id != ours.changelog_id:
            return "it belongs to another cluster or topic"
        if self._repeats(batch) and batch.messages[0].value != self.store.get(CHECKPOINT):
            return _REWRITTEN
        return None

    def _repeats(self, batch: FetchedBatch) -> bool:
        """Whether a batch begins at the last checkpoint that was applied."""
        return batch.offsets[:1] == [self._progress.checkpoint_offset]

    def _write(self, changes: Mapping[bytes, bytes | None]) -> None:
        self.store.write({**changes, _PROGRESS: encode_row(self._progress)})
        self._saved_at = self._progress.current_at

    def _wipe(self, reason: str, now: float) -> None:
        log.warning("Restoring the table of %s from the start: %s", self._name, reason)
        if reason in (_AHEAD, _REWRITTEN) and (ours := self.checkpointed()):
            self.lost_tail, self._lost_id = True, ours.changelog_id
        self._progress = _RestorePosition(current_at=now)
        self.position, self.end, self._validated = 0, None, False
        self.store.wipe()
