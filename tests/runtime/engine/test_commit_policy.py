import pytest

from streams.runtime.api.role import Role
from streams.runtime.engine.commit_policy import (
    GATHER_PACES,
    GATHERED_BYTES,
    LINGER_CHANGED,
    LINGER_READ,
    LULL_PACES,
    CommitPolicy,
)
from streams.runtime.engine.executor import Executor
from streams.runtime.testing import MemoryTable

ROLE = Role("repos", {})


class Partition:
    """Its pace is one second."""

    def __init__(self):
        self.lingering = CommitPolicy(ROLE, 1)
        self.begin()

    def begin(self):
        self.step = Executor(ROLE, 0, {"events": 1}, 1).begin(MemoryTable(), 0, {})

    def fill(self, now, size=1, *, prompt=False, submitted=False):
        if size:
            self.step.send("events", "", bytes(size))
        self.lingering.filled(self.step, now, prompt=prompt, submitted=submitted)
        return self.lingering.deadline


@pytest.fixture
def busy():
    """A partition that has committed some work at time 0."""
    partition = Partition()
    partition.fill(0)
    partition.lingering.committed(partition.step, 0)
    partition.begin()
    return partition


def test_work_after_a_quiet_spell_is_committed_at_once(busy):
    assert Partition().fill(0) == 0
    assert busy.fill(LULL_PACES + 1) == LULL_PACES + 1


def test_work_that_follows_closely_waits_for_a_lull(busy):
    assert busy.fill(1) == 1 + LULL_PACES
    assert busy.fill(2) == 2 + LULL_PACES
    assert busy.fill(3, size=0) == 2 + LULL_PACES


def test_work_that_never_lets_up_is_committed_in_bounded_time(busy):
    deadlines = [busy.fill(now) for now in range(1, GATHER_PACES + 2)]
    assert max(deadlines) == 1 + GATHER_PACES


@pytest.mark.parametrize("work", [{"prompt": True}, {"size": GATHERED_BYTES}])
def test_prompt_work_or_enough_bytes_end_the_wait(busy, work):
    busy.fill(1)
    assert busy.fill(2, **work) == 2


def test_a_submission_that_writes_nothing_is_still_answered(busy):
    assert busy.fill(1, size=0, submitted=True) == 1 + LULL_PACES


def test_a_step_on_which_nobody_waits_lingers_even_when_its_input_is_prompt():
    partition = Partition()
    assert partition.fill(0, size=0, prompt=True) == LINGER_READ
    partition.step.put(b"row", b"1")
    assert partition.fill(0.1, size=0, prompt=True) == LINGER_CHANGED
