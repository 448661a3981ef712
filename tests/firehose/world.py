"""The `firehose` role alone, beside a network without sockets."""

from streams.atproto.frames import peek
from streams.firehose.problems import problems_of
from streams.firehose.role import build
from streams.messages import Configure, Dialled, Follow, FollowsSent, Hint, Sweep
from streams.runtime.engine.tables.changelog import CHECKPOINT
from streams.runtime.testing import Cluster
from streams.scope import Config
from streams.settings import Settings
from streams.simulator.network import Network
from tests.firehose.driver import Follower


class World:
    def __init__(self, partitions=None, **network):
        self.settings = Settings()
        self.cluster = Cluster(build(self.settings), partitions=partitions)
        self.net = Network(1, clock=lambda: self.cluster.now, **network)
        (self.did,) = self.net.populate(1, 1, pds=self.net.pdses[0])
        self.relay, self.pds = self.net.relay, self.net.pdses[0]
        self.follower = Follower(self.cluster, self.settings, self.net)
        self.version = 0

    def configure(self, *hosts, **fields):
        self.version += 1
        config = Config(version=self.version, sources=[h.url for h in hosts], **fields)
        self.cluster.feed("firehose-commands", None, Configure(config=config))
        self.wait()

    def follow(self, host, writes=1):
        """Connect, read some commits, and forget what that sent."""
        self.configure(host)
        self.write(writes)
        self.wait()
        for topic in ("frames", "hosts-commands", "repos-commands"):
            self.cluster.take(topic)

    def write(self, count=1):
        for _ in range(count):
            self.net.create(self.did)

    def wait(self, seconds=0):
        self.cluster.advance(seconds)
        while self.follower.poll():
            pass

    def idle(self, seconds):
        """Let time pass, with a pong every ten seconds."""
        for _ in range(seconds // 10):
            self.wait(10)
            self.follower.pong()
        self.wait()

    def command(self, message):
        self.cluster.feed("firehose-commands", None, message)
        self.wait()

    def track(self, *dids):
        """Say, as `repos` would, that these are all the tracked repos."""
        self.command(Follow(dids=dids))
        for partition in range(self.cluster.partitions["frames"]):
            self.command(FollowsSent(partition=partition, version=self.version))

    def hints(self):
        return self.cluster.decoded("frames", Hint)

    def paths(self):
        return [path for hint in self.hints() for path in hint.paths]

    def transactions(self):
        """How many were committed since the last call."""
        return sum(m.key == CHECKPOINT for m in self.cluster.take("firehose-state-changelog"))

    def problems(self):
        found = problems_of(self.cluster.table("firehose"), self.cluster.now)
        return {problem.kind: problem for problem in found}

    def views(self):
        return {view.source: view for view in self.cluster.query("firehose", "sources").items}

    @property
    def dial(self):
        ((dial, _),) = self.follower.streams.values()
        return dial

    def crash(self):
        self.follower.streams.clear()
        self.cluster.crash("firehose")

    def seqs(self):
        return [peek(frame.value).seq for frame in self.cluster.take("frames")]

    def orders(self):
        orders = self.cluster.decoded("hosts-commands", Sweep, Dialled)
        return [getattr(order, "reason", "dialled") for order in orders]

    @property
    def view(self):
        (view,) = self.cluster.query("firehose", "sources").items
        return view
