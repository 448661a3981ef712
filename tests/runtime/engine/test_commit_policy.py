import pytest

from streams.runtime.api.role import Role
from streams.runtime.engine.commit_policy import (
    GATHER_INTERVALS,
    GATHERED_BYTES,
    LINGER_CHANGED,
    LINGER_READ,
    LULL_INTERVALS,
    CommitPolicy,
)
from streams.runtime.engine.executor import Executor
from streams.runtime.testing import MemoryTable

ROLE = Role("repos", {})


class Partition:
    """Its commit interval is one second."""

    def __init__(self):
        self.policy = CommitPolicy(ROLE, 1)
        self.begin()

    def begin(self):
        self.step = Executor(ROLE, 0, {"events": 1}, 1).begin(MemoryTable(), 0, {})

    def fill(self, now, size=1, *, low_latency=False, submitted=False):
        if size:
            self.step.send("events", "", bytes(size))
        self.policy.filled(self.step, now, low_latency=low_latency, submitted=submitted)
        return self.policy.deadline


@pytest.fixture
def busy():
    """A partition that has committed some work at time 0."""
    partition = Partition()
    partition.fill(0)
    partition.policy.committed(partition.step, 0)
    partition.begin()
    return partition


def test_work_after_a_quiet_spell_is_committed_at_once(busy):
    assert Partition().fill(0) == 0
    assert busy.fill(LULL_INTERVALS + 1) == LULL_INTERVALS + 1


def test_work_that_follows_closely_waits_for_a_lull(busy):
    assert busy.fill(1) == 1 + LULL_INTERVALS
    assert busy.fill(2) == 2 + LULL_INTERVALS
    assert busy.fill(3, size=0) == 2 + LULL_INTERVALS


def test_work_that_never_lets_up_is_committed_in_bounded_time(busy):
    deadlines = [busy.fill(now) for now in range(1, GATHER_INTERVALS + 2)]
    assert max(deadlines) == 1 + GATHER_INTERVALS


@pytest.mark.parametrize("work", [{"low_latency": True}, {"size": GATHERED_BYTES}])
def test_low_latency_work_or_enough_bytes_end_the_wait(busy, work):
    busy.fill(1)
    assert busy.fill(2, **work) == 2


def test_a_submission_that_writes_nothing_is_still_answered(busy):
    assert busy.fill(1, size=0, submitted=True) == 1 + LULL_INTERVALS


def test_a_step_on_which_nobody_waits_lingers_even_when_its_input_is_low_latency():
    partition = Partition()
    assert partition.fill(0, size=0, low_latency=True) == LINGER_READ
    partition.step.put(b"row", b"1")
    assert partition.fill(0.1, size=0, low_latency=True) == LINGER_CHANGED
