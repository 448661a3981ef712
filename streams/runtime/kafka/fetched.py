"""What our consumers make of a fetch: light records, unpacked a batch at a time.

aiokafka takes each record through four calls of Python, which cost as much as decoding it.
These consumers are read with `getmany` only.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, FetchResult, PartitionRecords
from msgspec import Struct


class Record(Struct, gc=False):
    """What our consumers return: aiokafka's own class takes longer to fill than a record to decode.

    `timestamp` is in milliseconds; a tombstone has no value.
    """

    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]]


class Prefetched(dict[TopicPartition, Any]):
    """Where one consumer keeps what it has fetched. Without `headers`, only tombstones have any."""

    def __init__(self, *, headers: bool) -> None:
        self._headers = headers

    def __setitem__(self, source: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            unpacker = Unpacker(source, result._partition_records, headers=self._headers)
            result._partition_records, result.getall = unpacker, partial(_take, result, source)
        super().__setitem__(source, result)


class Unpacker:
    """One partition's share of a fetch. It stands in for the `PartitionRecords` that it reads."""

    def __init__(self, source: TopicPartition, fetched: PartitionRecords, *, headers: bool) -> None:
        self.next_fetch_offset: int = fetched.next_fetch_offset
        self._batches = _batches(source, fetched, headers)
        self._left: list[Record] = []  # of the batch that is begun
        self._batch_end = self.next_fetch_offset

    def take(self, limit: int | None) -> list[Record]:
        """The next records. Fewer than `limit` means that there are no more."""
        taken = self._left
        while limit is None or len(taken) < limit:
            if (batch := next(self._batches, None)) is None:
                break
            taken += batch[0]
            self._batch_end = batch[1]
        self._left = [] if limit is None else taken[limit:]
        if self._left:
            del taken[limit:]
        self.next_fetch_offset = taken[-1].offset + 1 if self._left else self._batch_end
        return taken


def _take(result: FetchResult, source: TopicPartition, limit: int | None = None) -> list[Record]:
    if not (result.has_more() and result.check_assignment(source)):
        return []
    records: list[Record] = result._partition_records.take(limit)
    result._update_position()
    if limit is None or len(records) < limit:
        result._partition_records = None
    return records


def _batches(
    source: TopicPartition, fetched: PartitionRecords, headers: bool
) -> Iterator[tuple[list[Record], int]]:
    """Each batch's records, of which an aborted one has none, and the offset that follows it."""
    number, start, aborting = (
        source.partition,
        fetched.next_fetch_offset,
        fetched._aborted_producers,
    )
    while (batch := fetched._records.next_batch()) is not None:
        if not batch.validate_crc():
            raise errors.CorruptRecordException(f"Invalid CRC - {source}")
        if fetched._isolation_level == READ_COMMITTED and batch.producer_id is not None:
            fetched._consume_aborted_up_to(batch.base_offset)
            if batch.is_control_batch and fetched._contains_abort_marker(batch):
                aborting.discard(batch.producer_id)
        if batch.is_control_batch or (batch.is_transactional and batch.producer_id in aborting):
            yield [], batch.next_offset
            continue
        records = [
            Record(
                number,
                raw.offset,
                raw.timestamp,
                raw.key,
                value := raw.value,
                raw.headers if headers or value is None else (),
            )
            for raw in batch
        ]
        if records and records[0].offset < start:
            records = [record for record in records if record.offset >= start]
        yield records, batch.next_offset
