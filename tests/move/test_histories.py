"""Random histories of all roles, with moves to other partition counts at any moment."""

from collections import Counter

import pytest

from streams.move.rules import Placed, Resize
from streams.runtime.api.rows import Counters
from tests.firehose.driver import Follower
from tests.formats import catalogue
from tests.model.history import History, check
from tests.model.machine import ROLES
from tests.model.mixed import MixedHistory
from tests.move import memory

# Each partition has its own of these, and they are not parts of a sum.
NOT_SUMS = (b"tickets/", b"announced-config/", b"collections-seen/", b"arrival-batches/")


class Followers:
    """The I/O of every partition of `firehose`."""

    def __init__(self, cluster, settings, net, count):
        self.each = [Follower(cluster, settings, net, partition=n) for n in range(count)]
        self.streams = self

    def poll(self, limit=None):
        return any([follower.poll(limit) for follower in self.each])  # noqa: C419

    def clear(self):
        for number, follower in enumerate(self.each):
            follower.cluster.crash("firehose", number)
            follower.streams.clear()


def tables(cluster, role):
    count = memory.counts_of(cluster, ROLES)[role]
    return [cluster.table(role, partition=number) for number in range(count)]


def sums(cluster):
    """Every counter, over all partitions."""
    found = Counter()
    for role in ROLES:
        for prefix, family in catalogue.families(role).items():
            if isinstance(family, Counters) and prefix not in NOT_SUMS:
                for table in tables(cluster, role):
                    counts = family.all(table)
                    assert min(counts.values(), default=1) > 0, (prefix, counts)
                    found.update({(prefix, name): count for name, count in counts.items()})
    return found


def assert_rules_agree_with_the_roles(cluster):
    """With no change of count, a rule must name the partition that the role itself chose."""
    for role in ROLES:
        rules, found = memory.rules_of(role), tables(cluster, role)
        for number, table in enumerate(found):
            for key in table.rows:
                keyspace, _, name = key.partition(b"/")
                rule = rules.rows.get(keyspace.decode())
                if keyspace == b"timer-of":
                    kind, _, name = name.partition(b" ")
                    rule = name and rules.timers[kind.decode()]
                if isinstance(rule, Placed) and (
                    to := rule.to(Resize(*[len(found)] * 2), name, number)
                ):
                    assert number in to, f"{key} is on partition {number} of {role}"


class Moving:
    def __init__(self, seed):
        super().__init__(seed)
        machine, step = self.machine, self.machine.move

        def step_or_move():
            self._move() if self.random.random() < 0.03 else step()

        machine.move = step_or_move

    def _move(self):
        machine, random = self.machine, self.random
        counts = {role: random.choice((1, 2, 3, 4)) for role in ROLES if random.random() < 0.6}
        self.log.append(f"move from {machine.partitions} to {counts}")
        assert_rules_agree_with_the_roles(self.cluster)
        before = sums(self.cluster)
        for number in range(machine.partitions["hosts"]):
            machine.hosts.scheduler.close(number)

        cluster = memory.moved(self.cluster, machine.roles, counts)
        assert sums(cluster) == before
        self.cluster = machine.cluster = machine.resolver.cluster = cluster
        machine.partitions |= counts
        machine.calls, machine.answers = [], {}
        settings = machine.resolver.settings
        machine.follower = Followers(cluster, settings, self.net, machine.partitions["firehose"])
        for number in range(machine.partitions["hosts"]):
            machine.crash("hosts", number)

    def problems(self):
        sums(self.cluster)
        assert_rules_agree_with_the_roles(self.cluster)
        return super().problems()


class MovedHistory(Moving, History):
    pass


class MovedMixedHistory(Moving, MixedHistory):
    pass


@pytest.mark.parametrize("kind", [MovedHistory, MovedMixedHistory])
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 40), marks=pytest.mark.slow)])
def test_every_history_ends_at_the_truth(kind, seeds):
    reports = [report for seed in seeds if (report := check(seed, kind))]
    assert not reports, "\n\n".join(reports)
