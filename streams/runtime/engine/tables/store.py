"""One partition's table on disk, in RocksDB."""

import gc
import logging
import shutil
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
)

from streams.runtime.api.step import Item
from streams.runtime.errors import StorageError

log = logging.getLogger(__name__)

# A move of an iterator that takes this many seconds has crossed a pile of deleted keys.
SLOW_MOVE = 0.0002
MAX_HEADS = 256
MAX_HEAD_KEYS = 4096
_HEAD_CHUNK = 32
# How RocksDB words what is wrong with the machine, and not with a table.
_FULL = ("No space left on device", "Disk quota exceeded", "File too large")
_NOT_DAMAGE = (*_FULL, "Too many open files", "Permission denied", "Read-only file system")


@dataclass(slots=True)
class _FirstKeys:
    """Every live key of a prefix that lies below `frontier`, in order.

    RocksDB steps over each deleted key until compaction drops it, so reading the front of a queue
    would get slower with every item taken. With a head, each is stepped over once.
    """

    frontier: bytes
    keys: list[bytes] = field(default_factory=list)

    def update(self, key: bytes, live: bool) -> None:
        at = bisect_left(self.keys, key)
        known = at < len(self.keys) and self.keys[at] == key
        if live and not known:
            self.keys.insert(at, key)
        elif known and not live:
            del self.keys[at]

    def trim(self) -> None:
        if len(self.keys) > MAX_HEAD_KEYS:
            self.frontier = self.keys[MAX_HEAD_KEYS]
            del self.keys[MAX_HEAD_KEYS:]


class Store:
    """One partition's rows. It is only a cache of the changelog, so it is never synced.

    Its first failure stays in `fault` until `reopen` succeeds, so whoever catches the
    `StorageError` cannot hide it from `check`.
    """

    _db: Rdict

    def __init__(self, path: Path, cache: Cache) -> None:
        self.path = path
        self.fault = ""
        self.damaged = False  # the fault lies in its files
        self._cache = cache
        self._options = _options(cache)
        self._heads: dict[bytes, _FirstKeys] = {}
        self._open()
        if self.damaged:
            log.warning(
                "The table in %s is unreadable (%s): restoring it from Kafka", path, self.fault
            )
            self.reopen()

    @property
    def disk_full(self) -> bool:
        return any(words in self.fault for words in _FULL)

    def check(self) -> None:
        if self.fault:
            raise StorageError(self.fault)

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:
            raise self._failed(error) from None

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Item]:
        if start > prefix:
            return self._read(start, _above(prefix))
        if prefix in self._heads:
            self._heads[prefix] = head = self._heads.pop(prefix)  # the most recently used is last
            return self._read_head(prefix, head)
        return self._read(prefix, _above(prefix), watch=True)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Apply all of `changes` or none. None deletes."""
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes.items():
            if value is None:
                delete(key)
            else:
                put(key, value)
        self.check()
        try:
            self._db.write(batch)
        except Exception as error:
            raise self._failed(error) from None
        keys = sorted(changes) if self._heads else []
        for prefix, head in self._heads.items():
            for key in keys[bisect_left(keys, prefix) : bisect_left(keys, head.frontier)]:
                head.update(key, changes[key] is not None)
            head.trim()

    def wipe(self) -> None:
        self.damaged = True
        self.reopen()
        self.check()

    def reopen(self) -> None:
        """Open it afresh, and empty if it is damaged. If that fails too, `fault` says why."""
        self.close()
        if self.fault:
            gc.collect()  # an iterator that a traceback holds would keep the files locked
        self._heads.clear()
        if self.damaged:
            shutil.rmtree(self.path, ignore_errors=True)
        self.fault, self.damaged = "", False
        self._open()

    def close(self) -> None:
        with suppress(Exception):  # it flushes, which can fail; the changelog has every row
            self._db.close()

    @contextmanager
    def scratch(self) -> Iterator["Store"]:
        """An empty store beside this one, for a block. What stops that one stops this one."""
        path = self.path.with_suffix(".scratch")
        shutil.rmtree(path, ignore_errors=True)
        scratch = Store(path, self._cache)
        try:
            yield scratch
        finally:
            self.fault = self.fault or scratch.fault
            scratch.close()
            shutil.rmtree(path, ignore_errors=True)

    def _open(self) -> None:
        try:
            self._db = Rdict(str(self.path), self._options)
        except Exception as error:
            self._failed(StorageError(error))

    def _failed(self, error: Exception) -> Exception:
        """What to raise. rocksdict gives RocksDB's errors no class; those with one are misuse."""
        if not self.fault:
            if type(error) not in (Exception, StorageError):
                return error
            self.fault = str(error)[:300]
            self.damaged = not any(words in str(error) for words in _NOT_DAMAGE)
        return StorageError(self.fault)

    def _read(self, start: bytes, end: bytes, *, watch: bool = False) -> Iterator[Item]:
        """The rows from `start` up to `end`. With `watch`, give `start` a head if it is slow."""
        bounds = ReadOptions()
        bounds.set_iterate_upper_bound(end)
        self.check()
        cursor = self._db.iter(bounds)
        began = time.perf_counter()
        cursor.seek(start)
        while True:
            if watch and time.perf_counter() - began >= SLOW_MOVE:
                watch = False
                self._heads.setdefault(start, _FirstKeys(start))
                if len(self._heads) > MAX_HEADS:
                    del self._heads[next(iter(self._heads))]
            if not cursor.valid():
                try:
                    cursor.status()  # raises if that was an error and not the end
                except Exception as error:
                    raise self._failed(error) from None
                return
            yield cursor.key(), cursor.value()
            began = time.perf_counter()
            cursor.next()

    def _read_head(self, prefix: bytes, head: _FirstKeys) -> Iterator[Item]:
        position, end = prefix, _above(prefix)
        while self._heads.get(prefix) is head:
            if (at := bisect_left(head.keys, position)) < len(head.keys):
                key = head.keys[at]
                yield key, cast("bytes", self.get(key))
                position = key + b"\0"
            elif head.frontier == end:
                return
            elif len(head.keys) >= MAX_HEAD_KEYS:
                break
            else:
                more = [key for key, _ in islice(self._read(head.frontier, end), _HEAD_CHUNK)]
                head.keys += more
                head.frontier = more[-1] + b"\0" if len(more) == _HEAD_CHUNK else end
        yield from self._read(position, end)


def _above(prefix: bytes) -> bytes:
    """The lowest key above all that begin with `prefix`. Prefixes are text, so never 0xff."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else b"\xff" * 256


def _options(cache: Cache) -> Options:
    blocks = BlockBasedOptions()
    blocks.set_block_cache(cache)
    blocks.set_bloom_filter(10, False)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
    # In pieces: a large file's whole index outgrows a shard of the cache, and is read at each get.
    blocks.set_index_type(BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    blocks.set_pin_top_level_index_and_filter(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_write_buffer_size(8 << 20)
    options.set_max_write_buffer_number(2)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_max_bytes_for_level_base(64 << 20)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
