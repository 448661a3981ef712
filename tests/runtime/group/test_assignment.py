import random
from collections import Counter

import pytest

from streams.runtime.group.assignment import Assignment, MemberMetadata, assign


def caught_up(assignment):
    held = assignment.active | assignment.standby
    return MemberMetadata(epoch=assignment.epoch, active=assignment.active, warm=held, stored=held)


@pytest.mark.parametrize("seed", range(60))
def test_as_workers_come_and_go_partitions_move_only_to_warm_copies_and_end_balanced(seed):
    rng = random.Random(seed)
    partitions, standbys = rng.randint(1, 13), rng.randint(0, 2)
    assignments = {"first": Assignment()}
    for turn in range(12):
        if len(assignments) > 1 and rng.random() < 0.4:
            del assignments[rng.choice(sorted(assignments))]
        else:
            assignments[f"worker-{rng.random()}"] = Assignment()
        for _ in range(partitions + 1):
            metadata = {name: caught_up(assignment) for name, assignment in assignments.items()}
            assignments = assign(metadata, partitions, standbys)
            assert sorted(p for s in assignments.values() for p in s.active) == list(
                range(partitions)
            )
            warm_somewhere = {p for each in metadata.values() for p in each.warm}
            for name, assignment in assignments.items():
                assert assignment.active & warm_somewhere <= metadata[name].warm, turn
                assert not assignment.active & assignment.standby
            if not any(assignment.warming for assignment in assignments.values()):
                break
        loads = [len(assignment.active) for assignment in assignments.values()]
        assert max(loads) - min(loads) <= 1
        copies = Counter(p for assignment in assignments.values() for p in assignment.standby)
        assert {copies[p] for p in range(partitions)} == {min(standbys, len(assignments) - 1)}
        again = assign({n: caught_up(s) for n, s in assignments.items()}, partitions, standbys)
        assert [s.active for s in again.values()] == [s.active for s in assignments.values()]


def test_a_worker_that_missed_a_rebalance_does_not_take_its_partition_back_cold():
    metadata = {
        "absent": MemberMetadata(epoch=1, active={0}, warm={0}, stored={0}),
        "owner": MemberMetadata(epoch=2, active={0}, stored={0}),
    }
    assignments = assign(metadata, 1, 1)
    assert (assignments["owner"].active, assignments["absent"].standby) == ({0}, {0})


def test_after_a_full_stop_partitions_go_where_their_tables_are():
    assignments = assign(
        {"a": MemberMetadata(stored={1, 3}), "b": MemberMetadata(stored={0, 2})}, 4, 0
    )
    assert (assignments["a"].active, assignments["b"].active) == ({1, 3}, {0, 2})
