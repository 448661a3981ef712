"""Tables whose files are damaged, with no broker."""

import time
from contextlib import suppress

import pytest

from streams import metrics
from streams.runtime.api.role import GaugeSample, Role
from streams.runtime.api.step import Incoming
from streams.runtime.engine.checkpoint import Checkpoint, WorkerContext
from streams.runtime.engine.partition import Partition
from streams.runtime.engine.tables.state_directory import StateDirectory
from streams.runtime.engine.troubles import STALLED_AFTER
from streams.runtime.errors import StorageError
from streams.runtime.kafka.fetcher import FetchedBatch
from streams.runtime.kafka.topics import declared
from streams.settings import Settings
from tests.support.damage import damage_tables

ROWS = {b"row/%05d" % number: b"%d" % number**5 for number in range(5000)}
CHANGELOG = "repos-state-changelog"


def get_all(table):
    return [table.get(key) for key in ROWS]


def scan_all(table):
    return list(table.scan(b"row/"))


@pytest.fixture
def store(tmp_path):
    state_dir = StateDirectory(tmp_path, "repos", 1 << 20)
    state_dir.open(0).write(ROWS)
    state_dir.close(0)
    assert damage_tables(tmp_path) == 1
    yield state_dir.open(0)
    state_dir.release()


def partition_of(store, **role):
    counts = dict.fromkeys(declared().topics, 1)
    role = Role("repos", **{"handlers": {}} | role)
    context = WorkerContext(role, Settings(), counts, lag=None, wake=lambda: None)
    return context, Partition(context, 0, store, logs=None)


def kinds(partition, now):
    return [each.kind for each in partition.troubles.problems(now)]


@pytest.mark.parametrize("read", [get_all, scan_all])
@pytest.mark.parametrize("caught", [(), (Exception,)], ids=["raised", "swallowed"])
async def test_a_step_that_met_damage_is_not_committed(store, read, caught):
    def handle(step, _message):
        with suppress(*caught):
            read(step)
        step.send("events", "key", b"wrong")

    context, partition = partition_of(store, handlers={"frames": handle})
    checkpoint = Checkpoint(context, 0, partition.restorer, producer=None)
    message = Incoming("frames", b"key", b"value")
    checkpoint.accept(FetchedBatch("frames", 0, 0, 1, 1, 0, messages=[message], offsets=[0]))

    async def step():
        checkpoint.fill(["frames"])
        await checkpoint.flush()

    with pytest.raises(StorageError, match="Corruption"):
        await step()


def test_damage_that_a_gauge_meets_has_the_table_followed_again_from_the_start(store):
    def gauges(table, _now):
        yield GaugeSample(metrics.RECORDS, len(scan_all(table)))

    _, partition = partition_of(store, gauges=gauges)
    partition._restored, now = True, time.time()
    assert metrics.RECORDS not in [sample.metric for sample in partition.samples(now)]
    assert (partition.table, partition.wanted()) == (None, {})

    partition.tend(now)
    assert kinds(partition, now) == ["table-damaged"]
    assert (scan_all(store), partition.wanted()) == ([], {CHANGELOG: 0})
    row = Incoming(CHANGELOG, b"row/1", b"back")
    partition.accept(FetchedBatch(CHANGELOG, 0, 0, 1, 1, now, messages=[row], offsets=[0]))
    partition.tend(now)
    assert (scan_all(store), kinds(partition, now)) == ([(b"row/1", b"back")], [])


def test_misuse_of_a_table_is_not_taken_for_damage(store):
    with pytest.raises(Exception, match="bytes") as raised:
        store.get("text")
    assert not isinstance(raised.value, StorageError)
    store.check()


def test_a_partition_that_does_no_work_is_a_problem_unless_it_stands_by(store):
    (_, partition), later = partition_of(store), time.time() + STALLED_AFTER + 1
    partition.tend(later)
    assert kinds(partition, later) == []
    partition.state, later = "restoring", later + STALLED_AFTER + 1
    partition.tend(later)
    assert kinds(partition, later) == ["partition-stalled"]
