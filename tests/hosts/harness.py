"""The role on the broker-less cluster, with the simulator's pure network for its hosts."""

import gzip

import orjson

from streams.atproto.did_documents import parse_document
from streams.hosts.export.paging import paginate_ranges, verify
from streams.hosts.export.publish import send_pages, spec_for
from streams.hosts.jobs.results import on_outcome
from streams.hosts.role import Hosts
from streams.messages import (
    Configure,
    CountPending,
    DeadLetter,
    Described,
    Dialled,
    Discovered,
    Head,
    HostBack,
    Job,
    JobFailed,
    JobKind,
    Page,
    PassEnded,
    PendingCount,
    decode,
)
from streams.net.outcomes import Failure, Reply, Trouble
from streams.net.urls import host_of
from streams.runtime.api.step import partition_for
from streams.runtime.testing import Cluster
from streams.scope import Config, Mode, Scope
from streams.settings import Settings
from streams.simulator.network import Network

PARTITIONS = 3
PLAIN_KINDS = (JobKind.DESCRIBE, JobKind.HEAD, JobKind.EXPORT)  # those that need no paths
_TROUBLES = {
    "hang": Trouble.TIMEOUT,
    "refused": Trouble.CONNECT,
    "cut": Trouble.CUT,
    "stall": Trouble.STALLED,
    "drip": Trouble.STALLED,
}


def outcome_of(net, attempt):
    """What the HTTP client would make of the simulator's answer."""
    answer = net.answer(attempt.url)
    if answer.delay > attempt.timeout:
        return Failure(attempt.url, Trouble.TIMEOUT, "too slow")
    if answer.delivery != "whole":
        return Failure(attempt.url, _TROUBLES[answer.delivery], answer.delivery)
    headers = {name.lower(): value for name, value in answer.headers.items()}
    body = gzip.decompress(answer.body) if "content-encoding" in headers else answer.body
    return Reply(attempt.url, answer.status, headers, body, size=len(body))


def receive(scheduler, attempt, outcome, now):
    """What the role's tasks do with an outcome before they commit it."""
    scheduler.answered(attempt, outcome)
    if attempt.read and attempt.is_for_read(outcome):
        attempt.read.take(outcome, now)


def pages_of(attempt, outcome, now):
    order = spec_for(attempt, now)
    if attempt.export:
        return verify(order, outcome.body)
    pages = []
    report = paginate_ranges(order, attempt.read.lookup, pages.append)
    return [] if report.fault else pages, report


def signing_key(net, did):
    return parse_document(did, orjson.dumps(net.document(did))).key


class Bench:
    """Stands in for `repos` too: it answers each count with `pending`, unless that is None."""

    def __init__(self, pdses=2, relays=1, strict=True, **settings):
        self.hosts = Hosts(Settings(**settings), clock=lambda: self.now)
        self.scheduler = self.hosts.scheduler
        self.cluster = Cluster(
            self.hosts.role, partitions={"hosts": PARTITIONS, "repos": 2}, strict=strict
        )
        self.net = Network(1, pdses=pdses, relays=relays, clock=lambda: self.now)
        self.pending = 0
        self.attempts = []
        self.replies = {}  # by method: a function of the attempt, in place of the simulator
        self.announced = []  # everything on `discovered`; a broadcast only once
        self._under_way = []
        self._version = self._job = 0
        self.restart()

    @property
    def now(self):
        return self.cluster.now

    def restart(self):
        self._under_way = []
        for partition in range(PARTITIONS):
            self.cluster.crash("hosts", partition)
            self.scheduler.open(partition, self.cluster.table("hosts", partition=partition))

    def configure(self, *sources, mode=Mode.FULL, paused=(), dial=True, ways=None, **scope):
        self._version += 1
        config = Config(
            version=self._version,
            scope=Scope(version=self._version, mode=mode, **scope),
            sources=[source.url for source in sources],
            paused=paused,
            **ways or {},
        )
        self.cluster.feed("hosts-commands", None, Configure(config=config))
        for host in (*config.sources, *config.directories) if dial else ():
            self.tell(Dialled(host=host))

    def tell(self, message):
        topic = "jobs" if hasattr(message, "id") else "hosts-commands"
        self.cluster.feed(topic, getattr(message, "host", None), message)

    def job(self, did, kind=JobKind.DESCRIBE, host=None, **fields):
        self._job += 1
        if kind in (JobKind.EXPORT, JobKind.RANGE) and "key" not in fields:
            fields["key"] = signing_key(self.net, did)
        host = host or self.net.truth(did).pds
        job = Job(host=host, did=did, kind=kind, id=self._job, **fields)
        self.tell(job)
        return job

    def take(self):
        self.cluster.settle()
        attempts = self.scheduler.take(self.now)
        self.attempts += attempts
        return attempts

    def finish(self, attempt, outcome=None):
        outcome = outcome or self.outcome(attempt)
        context, partition = self.hosts.context, attempt.partition
        receive(self.scheduler, attempt, outcome, self.now)
        if self.submit(
            partition, lambda step: on_outcome(step, context, attempt, outcome, self.now)
        ):
            pages, report = pages_of(attempt, outcome, self.now)
            self.submit(partition, lambda step: send_pages(step, context, attempt, pages, report))
        self.scheduler.done(attempt)

    def outcome(self, attempt):
        reply = self.replies.get(attempt.method, lambda _attempt: None)(attempt)
        return reply or outcome_of(self.net, attempt)

    def submit(self, partition, work):
        return self.cluster.submit("hosts", work, partition=partition)

    def run(self):
        """Do all that can be done now. A request that times out takes its time."""
        while True:
            for attempt in self.take():
                outcome = self.outcome(attempt)
                hangs = isinstance(outcome, Failure) and outcome.kind is Trouble.TIMEOUT
                self._under_way.append((self.now + attempt.timeout * hangs, attempt, outcome))
            over = [each for each in self._under_way if each[0] <= self.now or each[1].withdrawn]
            self._under_way = [each for each in self._under_way if each not in over]
            for _, attempt, outcome in over:
                if attempt.withdrawn:
                    self.scheduler.done(attempt)
                else:
                    self.finish(attempt, outcome)
            if not (self.answer_pending_counts() or over):
                return

    def advance(self, seconds):
        end = self.now + seconds
        self.run()
        while self.now < end:
            times = [end, self.cluster.next_timer(), self.scheduler.next_due()]
            times += [ends for ends, _, _ in self._under_way]
            self.cluster.now = max(min(filter(None, times)), self.now) + 0.001
            self.run()

    def answer_pending_counts(self):
        asked = False
        for incoming in self.cluster.take("discovered"):
            message = decode(incoming.value, Discovered, Configure, CountPending, PassEnded)
            if incoming.key or self.announced[-1:] != [message]:
                self.announced.append(message)
            if isinstance(message, CountPending) and self.pending is not None:
                asked = True
                for partition, pending in enumerate((self.pending - 1, 1)):
                    count = PendingCount(
                        host=message.host, id=message.id, partition=partition, pending=pending
                    )
                    self.tell(count)
        return asked

    def said(self, kind, lister=None):
        return [
            message
            for message in self.announced
            if isinstance(message, kind) and (lister is None or message.lister == lister.url)
        ]

    def found(self, lister=None):
        return [message.did for message in self.said(Discovered, lister)]

    def asked(self, method, host=None):
        return [
            attempt
            for attempt in self.attempts
            if attempt.method == method and (host is None or host_of(attempt.url) == host.url)
        ]

    def described(self):
        return self.cluster.decoded("signals", Described)

    def heads(self):
        return self.cluster.decoded("heads", Head)

    def failures(self):
        return self.cluster.decoded("retries", JobFailed)

    def letters(self):
        return self.cluster.decoded("dead-letters", DeadLetter)

    def returns(self):
        return {message.host for message in self.cluster.decoded("repos-commands", HostBack)}

    def pages(self):
        return [Page.decode(message.value) for message in self.cluster.take("snapshots")]

    def view(self, host):
        return self.cluster.query("hosts", "host", {"host": host.url}, key=host.url)

    def listing(self, host, method="listRepos"):
        return next(each for each in self.view(host).listings if each.method == method)

    def problems(self):
        answers = (self.cluster.query("hosts", "problems", partition=n) for n in range(PARTITIONS))
        return {problem.kind: problem for answer in answers for problem in answer.items}

    def rows(self):
        """The keys of all of the role's rows."""
        tables = [self.cluster.table("hosts", partition=each) for each in range(PARTITIONS)]
        return [key for table in tables for key in table.rows if key[0]]

    def partition_of(self, host):
        return partition_for(host.url, PARTITIONS)
