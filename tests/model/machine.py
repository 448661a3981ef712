"""All four roles on the in-memory cluster, with every piece of I/O a separate move.

A request is begun, answered by the network and committed in different moves, so anything can
happen in between, a crash included.
"""

from streams import metrics
from streams.firehose.role import build as build_firehose
from streams.hosts.export.publish import send_pages
from streams.hosts.jobs.results import on_outcome
from streams.hosts.role import Hosts
from streams.identity.role import build as build_identity
from streams.repos.role import build as build_repos
from streams.runtime.testing import Cluster
from tests.firehose.driver import Follower
from tests.hosts.harness import outcome_of, pages_of, receive
from tests.identity.driver import Resolver

ROLES = ("firehose", "hosts", "identity", "repos")


class Machine:
    def __init__(self, settings, net, random):
        self.net, self.random = net, random
        self.hosts = Hosts(settings, clock=lambda: self.cluster.now)
        self.roles = {
            "firehose": build_firehose(settings),
            "hosts": self.hosts.role,
            "identity": build_identity(settings),
            "repos": build_repos(settings),
        }
        self.partitions = {role: random.choice((1, 2)) for role in ROLES} | {"firehose": 1}
        self.cluster = Cluster(*self.roles.values(), partitions=self.partitions)
        self.follower = Follower(self.cluster, settings, net)
        self.resolver = Resolver(self.cluster, settings, net)
        self.calls = []  # of `hosts`: (partition, the generator that carries the call out)
        self.answers = {}  # of `identity`, by partition: answers not yet committed
        for partition in range(self.partitions["hosts"]):
            self.crash("hosts", partition)

    def move(self):
        """Do one small thing, chosen at random."""
        random = self.random
        role = random.choices(ROLES, (2, 5, 3, 5))[0]
        partition = random.randrange(self.partitions[role])
        if random.random() < 0.02:
            if random.random() < 0.5:
                self.cluster.step(role, partition, lose=True)
            self.crash(role, partition)
        elif role == "repos" or random.random() < 0.35:
            topics = [topic for topic in self.roles[role].handlers if random.random() < 0.7]
            self.cluster.step(role, partition, topics=topics, limit=random.choice((1, 3, None)))
        elif role == "firehose":
            self.follower.poll(random.choice((1, 3, None)))
        elif role == "identity":
            self._resolve(partition)
        else:
            self._begin_calls()
            for call in random.sample(self.calls, (len(self.calls) + 1) // 2):
                self._continue(call)

    def crash(self, role, partition):
        self.cluster.crash(role, partition)
        if role == "firehose":
            self.follower.streams.clear()
        elif role == "identity":
            self.answers.pop(partition, None)
        elif role == "hosts":
            self.calls = [call for call in self.calls if call[0] != partition]
            self.hosts.scheduler.open(partition, self.cluster.table(role, partition=partition))

    def settle(self):
        """Do all that can be done at this time."""
        for _ in range(1000):
            self.cluster.settle()
            self._begin_calls()
            busy = [bool(self.calls), self.follower.poll()]
            busy += [self._resolve(each) for each in range(self.partitions["identity"])]
            for call in list(self.calls):
                self._continue(call)
            if not any(busy):
                return
        raise AssertionError("the roles never come to rest")

    def advance(self, seconds):
        """Let time pass, in strides that grow while nothing is due."""
        end, stride = self.cluster.now + seconds, 1
        self.settle()
        while self.cluster.now < end:
            due = [end, self.cluster.now + stride, self.hosts.scheduler.next_due()]
            due.append(self.cluster.next_timer())
            self.cluster.now = max(min(filter(None, due)), self.cluster.now + 0.5)
            stride *= 2
            self.settle()

    def waiting(self):
        """Every queue that is not empty, and every repo that waits for something."""
        found = [
            f"{value} in the {labels[0]} queue"
            for role in ROLES
            for (metric, labels), value in self.cluster.gauges(role).items()
            if metric is metrics.QUEUE_DEPTH and value
        ]
        views = (self.view(did) for did in self.net.dids)
        return found + [f"{v.did} waits for {v.waiting_for}" for v in views if v and v.waiting_for]

    def view(self, did):
        return self.cluster.query("repos", "repo", {"did": did}, key=did)

    def _resolve(self, partition):
        if answers := self.answers.get(partition):
            work = answers.pop(self.random.randrange(len(answers)))
            self.cluster.submit("identity", work, partition=partition)
            return True
        self.answers[partition] = self.resolver.begin(partition, limit=3)
        return bool(self.answers[partition])

    def _begin_calls(self):
        taken = self.hosts.scheduler.take(self.cluster.now)
        self.calls += [(call.partition, self._carry_out(call)) for call in taken]

    def _continue(self, call):
        if next(call[1], None) is None:
            self.calls.remove(call)

    def _carry_out(self, call):
        scheduler, context, cluster = self.hosts.scheduler, self.hosts.context, self.cluster

        def commit(handler, *arguments):
            return cluster.submit(
                "hosts",
                lambda step: handler(step, context, call, *arguments),
                partition=call.partition,
            )

        if not call.withdrawn:
            outcome = outcome_of(self.net, call)
            receive(scheduler, call, outcome, cluster.now)
            yield "answered"
        if not call.withdrawn and commit(on_outcome, outcome, cluster.now):
            pages, report = pages_of(call, outcome, cluster.now)
            for page in pages[:-1]:
                if not commit(send_pages, [page], None):
                    break
                yield "paging"
            else:
                commit(send_pages, pages[-1:], report)
        scheduler.done(call)
