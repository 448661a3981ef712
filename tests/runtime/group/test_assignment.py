import random
from collections import Counter

import pytest

from streams.runtime.group.assignment import Assignment, MemberMetadata, assign


def caught_up(share):
    held = share.active | share.standby
    return MemberMetadata(epoch=share.epoch, active=share.active, warm=held, stored=held)


@pytest.mark.parametrize("seed", range(60))
def test_as_workers_come_and_go_partitions_move_only_to_warm_copies_and_end_balanced(seed):
    rng = random.Random(seed)
    partitions, standbys = rng.randint(1, 13), rng.randint(0, 2)
    shares = {"first": Assignment()}
    for turn in range(12):
        if len(shares) > 1 and rng.random() < 0.4:
            del shares[rng.choice(sorted(shares))]
        else:
            shares[f"worker-{rng.random()}"] = Assignment()
        for _ in range(partitions + 1):
            claims = {name: caught_up(share) for name, share in shares.items()}
            shares = assign(claims, partitions, standbys)
            assert sorted(p for s in shares.values() for p in s.active) == list(range(partitions))
            warm_somewhere = {p for claim in claims.values() for p in claim.warm}
            for name, share in shares.items():
                assert share.active & warm_somewhere <= claims[name].warm, turn
                assert not share.active & share.standby
            if not any(share.awaited for share in shares.values()):
                break
        loads = [len(share.active) for share in shares.values()]
        assert max(loads) - min(loads) <= 1
        copies = Counter(p for share in shares.values() for p in share.standby)
        assert {copies[p] for p in range(partitions)} == {min(standbys, len(shares) - 1)}
        again = assign({n: caught_up(s) for n, s in shares.items()}, partitions, standbys)
        assert [s.active for s in again.values()] == [s.active for s in shares.values()]


def test_a_worker_that_missed_a_rebalance_does_not_take_its_partition_back_cold():
    claims = {
        "absent": MemberMetadata(epoch=1, active={0}, warm={0}, stored={0}),
        "heir": MemberMetadata(epoch=2, active={0}, stored={0}),
    }
    shares = assign(claims, 1, 1)
    assert (shares["heir"].active, shares["absent"].standby) == ({0}, {0})


def test_after_a_full_stop_partitions_go_where_their_tables_are():
    shares = assign({"a": MemberMetadata(stored={1, 3}), "b": MemberMetadata(stored={0, 2})}, 4, 0)
    assert (shares["a"].active, shares["b"].active) == ({1, 3}, {0, 2})
