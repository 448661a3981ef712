import pytest

from streams.identity.problems import problems
from streams.identity.role import build
from streams.messages import Handle, Identity, Lookup
from streams.runtime.api.step import partition_for
from streams.runtime.testing import Cluster
from streams.settings import Settings
from streams.simulator.network import Network
from tests.identity.driver import Resolver


class World:
    """Two partitions of `identity` and a network, with no sockets and a clock of their own."""

    def __init__(self, local=False, strict=True, **settings):
        self.cluster = None
        self.net = net = Network(1, clock=lambda: self.cluster.now if self.cluster else 1.8e9)
        self.settings = Settings(
            plc=net.plc.url,
            local_pds=net.pdses[0].url if local else None,
            **{"handle_resolver": net.resolver.url} | settings,
        )
        self.cluster = Cluster(build(self.settings), partitions={"identity": 2}, strict=strict)
        self.resolver = Resolver(self.cluster, self.settings, net)
        dids = net.populate(24, pds=net.pdses[0])
        self.here, self.there = ([d for d in dids if partition_for(d, 2) == n] for n in (0, 1))
        self.did = self.here[0]

    def send(self, did, id=1, **more):
        self.cluster.feed("lookups", did, Lookup(did=did, id=id, **more))
        self.cluster.settle()

    def ask(self, did, id=1, **more):
        self.send(did, id, **more)
        self.wait()

    def wait(self, seconds=0):
        self.cluster.advance(seconds)
        for _ in range(1000):
            if not self.resolver.poll():
                return
            self.cluster.settle()
        raise AssertionError("the requests never end")

    def commit(self, works):
        for work in works:
            self.cluster.submit("identity", work)

    def said(self):
        return self.cluster.decoded("identities", Identity, Handle)

    def handles(self):
        return [(each.did, each.handle) for each in self.said() if isinstance(each, Handle)]

    def fetches(self, did=None):
        return len(self.net.requests("document", did=did))

    def problems(self, partition=0):
        table = self.cluster.table("identity", partition=partition)
        return problems(self.settings, table, self.cluster.now)

    def query(self, name, did):
        return self.cluster.query("identity", name, {"did": did}, key=did)


@pytest.fixture
def world(request):
    return World(**getattr(request, "param", {}))
