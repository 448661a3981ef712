"""The copy of the PLC directory that `--plc-export` keeps.

One partition reads the export, and sends each operation to its DID's partition in the step that
moves the cursor. A copy that is behind would name keys and PDSes that accounts have left, so it
answers look-ups only while it is current.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from pydantic import Field

from streams import metrics
from streams.identity.did.lookups import take_answer
from streams.identity.did.operations import PLC_DID, ExportedOperation, answer_from
from streams.identity.tables import (
    COPIED,
    COPY_STATES,
    DID_CACHE,
    PENDING_FETCHES,
    CachedDid,
    CopiedOperation,
    CopyState,
    pending_fetch,
    queue_fetch,
)
from streams.messages import Message, Priority, Time
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step, Table, partition_for
from streams.settings import Settings

_PER_MESSAGE = 100
# The directory's clock dates an operation, and ours an answer. Between these two margins, only
# the directory can say which is the newer.
_SURELY_NEWER = 60
_SURELY_OLDER = 3600

_decode = msgspec.json.Decoder(CopiedOperation).decode


class PlcOperations(Message):
    """To one partition, on `lookups`: its DIDs' next operations, as `ExportedOperation.row`.

    With `current_at`, the partition then has all that the directory had at that time.
    """

    type: Literal["plc-operations"] = "plc-operations"
    host: str
    operations: list[tuple[Annotated[str, Field(pattern=PLC_DID)], str]] = Field(
        max_length=_PER_MESSAGE
    )
    current_at: Time = 0


class ExportCursor(Row):
    """How far a directory's export has been read, and what holds the reading up."""

    seq: int = 0
    reached: float = 0  # the date of that operation
    error: str = ""
    unsupported: bool = False
    failures: int = 0
    failing_since: float = 0
    retry_at: float = 0


_CURSORS = Rows("plc-cursor", ExportCursor)


def cursor_of(table: Table, settings: Settings) -> ExportCursor:
    return _CURSORS.get(table, settings.plc) or ExportCursor()


def on_read(
    step: Step, settings: Settings, operations: Sequence[ExportedOperation], current_at: float
) -> None:
    """Pass on the operations that follow the cursor, and move it."""
    before, count = cursor_of(step, settings), step.partitions["lookups"]
    seq, reached = before.seq, before.reached
    shares: list[list[tuple[str, str]]] = [[] for _ in range(count)]
    for operation in operations:
        if operation.seq > seq:
            seq, reached = operation.seq, operation.at
            if operation.did:
                shares[partition_for(operation.did, count)].append((operation.did, operation.row))
    for partition, share in enumerate(shares):
        for start in range(0, max(len(share), bool(current_at)), _PER_MESSAGE):
            end = start + _PER_MESSAGE
            message = PlcOperations.model_construct(
                host=settings.plc,
                operations=share[start:end],
                current_at=max(current_at, 0.0) if end >= len(share) else 0.0,
            )
            step.extend([("lookups", partition, None, message.encode(), ())])
    _CURSORS.put(step, settings.plc, ExportCursor(seq=seq, reached=reached))


def on_unread(
    step: Step, settings: Settings, error: str, retry_at: float, *, unsupported: bool
) -> None:
    cursor = cursor_of(step, settings)
    cursor.error, cursor.unsupported, cursor.retry_at = error, unsupported, retry_at
    cursor.failures, cursor.failing_since = cursor.failures + 1, cursor.failing_since or step.now
    _CURSORS.put(step, settings.plc, cursor)


def start_over(step: Step, settings: Settings) -> None:
    """The directory numbers its operations anew, so the copy is not current until all are read."""
    _CURSORS.delete(step, settings.plc)
    step.broadcast("lookups", PlcOperations(host=settings.plc, operations=[]).encode())


def on_operations(step: Step, settings: Settings, message: PlcOperations) -> None:
    if message.host != settings.plc:
        return
    fetching = bool(PENDING_FETCHES.depths(step))
    for did, text in message.operations:
        operation = None
        if row := text.encode():
            try:
                operation = _decode(row)
            except msgspec.DecodeError as error:
                raise BadMessage(f"an operation cannot be read: {error}") from None
            step.put(COPIED.key(did), row)
        else:
            COPIED.delete(step, did)
        if fetching and (pending := pending_fetch(step, did)):
            # The request that is under way may have been answered before this operation.
            if operation is None or operation.at > pending.since - _SURELY_OLDER:
                queue_fetch(step, did, pending.priority, fresh=True)
        elif cached := DID_CACHE.get(step, did):
            _revise(step, settings, did, cached, operation)
    step.count(metrics.PLC_OPERATIONS, amount=len(message.operations))
    if message.current_at or not message.operations:
        COPY_STATES.put(step, settings.plc, CopyState(current_at=message.current_at))


def _revise(
    step: Step, settings: Settings, did: str, cached: CachedDid, operation: CopiedOperation | None
) -> None:
    """Bring an answer up to date with an operation, unless the answer is the newer."""
    if operation is None:
        queue_fetch(step, did, Priority.REPAIR)
        return
    answered_at = cached.fetched_at or cached.settled_at
    if cached.operation_at:
        newer, older = operation.at >= cached.operation_at, operation.at < cached.operation_at
    else:
        newer = operation.at > answered_at + _SURELY_NEWER
        older = operation.at < answered_at - _SURELY_OLDER
    if older:
        return
    found = answer_from(did, operation, step.now)
    if newer:
        take_answer(step, settings, did, 0, found)
    elif _essence(found) != _essence(cached):
        queue_fetch(step, did, Priority.REPAIR)


def _essence(cached: CachedDid) -> tuple[str, ...]:
    return cached.resolution, cached.key, cached.pds, cached.handle
