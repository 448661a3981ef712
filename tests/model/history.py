"""One random history of a network, an operator and Standpipe, and what must hold at its end."""

from random import Random
from unittest.mock import patch

from streams.messages import Configure, Resync, ResyncAll, Track, Untrack
from streams.runtime.cluster.control import revised
from streams.runtime.testing import START
from streams.scope import Config, Mode, Scope
from streams.settings import Settings
from streams.simulator.chaos import Chaos
from streams.simulator.fold import Fold
from streams.simulator.network import Network
from tests.model.machine import ROLES, Machine

FEED = "app.bsky.feed."
FILTERS = ([], [], [FEED + "like"], [FEED + "*"], [FEED + "post", "app.bsky.graph.*"])
SIGNALS = ([FEED + "post"], ["app.bsky.graph.*"], [FEED + "repost", FEED + "post"])
# Faults after which nothing says that a frame is missing: only a sweep can find it.
SILENT_LOSSES = ("lost", "garbled", "future-rev")
SWEEP_INTERVAL = 3600
# Small enough that a repo of a few records has several pages, chunks and windows.
SIZES = {
    "streams.hosts.export.paging.PAGE_BYTES": 900,
    "streams.repos.tables.records.CHUNK_RECORDS": 3,
    "streams.repos.tables.records.WINDOW_CHUNKS": 1,
    "streams.repos.tables.records.FOLD_ODDS": 3,
    "streams.runtime.api.scans.SLICE": 2,
    "streams.runtime.api.step.MAX_WRITES": 25,
}


class History:
    """Half of all histories lose no frame silently, and must end right with no sweep at all."""

    sizes = SIZES

    def __init__(self, seed):
        self.seed, self.log = seed, []
        self.random = random = Random(seed)
        self.lossy = seed % 2 == 1
        self.machine = None
        self.net = net = Network(seed, pdses=2, relays=random.choice((1, 2)), clock=self._clock)
        net.pdses[1].legacy = random.random() < 0.2
        for relay in net.relays:
            relay.serves_list_hosts = random.random() < 0.7
        self._prepare_hosts()
        net.populate(random.choice((1, 1, 2, 3, 7)), random.randint(0, 15))
        if random.random() < 0.2:
            net.create_account(method="web", records=2)
        settings = Settings(
            relay=[net.relay.url],
            plc=net.plc.url,
            handle_resolver=net.resolver.url,
            allow_private_hosts=True,
            page_size=2,
            max_held_frames=random.choice((2, 1000)),
            sweep_interval=SWEEP_INTERVAL if self.lossy else 1e9,
            identity_ttl=SWEEP_INTERVAL if self.lossy else 1e9,
            handle_interval=600,
        )
        self.machine = Machine(settings, net, random)
        self.cluster = self.machine.cluster
        self.chaos = Chaos(net, seed, fault_rate=0.3, host_fault_rate=0.15, lifecycle_rate=0.35)
        if not self.lossy:
            mishap = net.frames
            net.frames = lambda fault: mishap("repeated" if fault in SILENT_LOSSES else fault)
        # A did:web has no tombstone: a document that vanishes confirms nothing, and waits for good.
        tombstone = net.tombstone
        net.tombstone = lambda did: (net.delete_account if ":web:" in did else tombstone)(did)
        self.config = Config()
        self.pinned, self.removed = set(), set()

    def _prepare_hosts(self):
        """Before they have accounts."""

    def _clock(self):
        return self.machine.cluster.now if self.machine else START

    def run(self):
        random = self.random
        self._configure(sources=self._sources(), **self._mode(), collections=random.choice(FILTERS))
        self._order(Track(did=self.net.dids[0]))
        pace = random.choice((3, 12, 30))
        for _ in range(random.randint(5, 25)):
            for _ in range(random.randrange(pace)):
                self.cluster.now += random.choice((0.002, 0.002, 0.05, 1))
                self.machine.move()
            if random.random() < 0.15:
                self.machine.advance(random.choice((0, 5)))
            self.cluster.now += 0.002
            if random.random() < 0.2:
                self._operate()
            else:
                self.log.append(self.chaos.step())
        self.chaos.settle()
        self._calm_down()

    def _calm_down(self):
        self.machine.advance(2 * SWEEP_INTERVAL + 600 if self.lossy else 60)
        for _ in range(60):  # long enough for a failed repo's daily attempt
            if not self.machine.waiting():
                return
            self.machine.advance(1900)

    def _sources(self):
        extra = [*self.net.relays[1:], *self.net.pdses]
        return [self.net.relay.url, *(host.url for host in extra if self.random.random() < 0.4)]

    def _mode(self):
        mode = self.random.choice((Mode.FULL,) * 3 + (Mode.SIGNAL,) * 2 + (Mode.MANUAL, Mode.INDEX))
        return {"mode": mode, "signals": self.random.choice(SIGNALS) if mode is Mode.SIGNAL else []}

    def _operate(self):
        random, net = self.random, self.net
        did = random.choice(net.dids)
        choices = [
            lambda: self._configure(collections=random.choice(FILTERS)),
            lambda: self._configure(collections=random.choice(FILTERS)),
            lambda: self._configure(**self._mode()),
            lambda: self._configure(excludes=[did] if random.random() < 0.5 else []),
            lambda: self._configure(sources=self._sources()),
            lambda: self._order(Track(did=did)),
            lambda: self._order(Untrack(did=did, purge=random.random() < 0.5)),
            lambda: self._order(Untrack(did=did, keep_out=False)),
            lambda: self._order(random.choice((Resync(did=did), ResyncAll()))),
        ]
        if self.lossy:
            choices += [lambda: net.trim(net.relay), lambda: net.reset_sequence(net.relay)]
        random.choice(choices)()

    def _configure(self, sources=None, ways=None, **scope):
        self.log.append(f"configure {sources or ''} {ways or ''} {scope}")
        changes = {
            "scope": Scope(**self.config.scope.model_dump() | scope),
            "sources": sources or self.config.sources,
        }
        wanted = Config(**self.config.model_dump() | changes | (ways or {}))
        self.config = revised(self.config, wanted)
        for role in ROLES:
            self.cluster.feed(f"{role}-commands", None, Configure(config=self.config))

    def _order(self, order):
        self.log.append(repr(order))
        self.cluster.feed("repos-commands", getattr(order, "did", None), order)
        if isinstance(order, Track):
            self.pinned.add(order.did)
            self.removed.discard(order.did)
        elif isinstance(order, Untrack):
            self.pinned.discard(order.did)
            self.removed |= {order.did} if order.keep_out else set()

    def problems(self):
        fold = Fold()
        for event in self.cluster.messages("events"):
            fold.add(event.key, event.value)
        scope = self.config.scope
        views = {did: self.machine.view(did) for did in self.net.dids}
        tracked = [did for did, view in views.items() if view and view.tracked]
        wanted = () if scope.mode is Mode.INDEX else scope.collections or None
        return [
            # A handle can change with no frame, so only the refresh on a timer promises it.
            *fold.differences(self.net, tracked, wanted, handles=self.lossy),
            *fold.violations,
            *self.machine.waiting(),
            *self._wrongly_tracked(tracked),
            *self._wrongly_indexed(tracked),
            *(
                f"{did} counts {view.records} records"
                for did, view in views.items()
                if view and view.records != len(fold.records[did])
            ),
        ]

    def _wrongly_tracked(self, tracked):
        scope = self.config.scope
        for did in self.net.dids:
            truth = self.net.truth(did)
            # Only a listing finds a signal in an account that comes back and writes nothing.
            signalled = self.lossy and scope.signal_in(truth.collections)
            found = truth.active and (scope.everyone or signalled)
            unwanted = did in scope.excludes or did in self.removed
            if unwanted or (scope.mode is Mode.MANUAL and did not in self.pinned):
                if did in tracked:
                    yield f"{did} is tracked against orders"
            elif (found or did in self.pinned) and did not in tracked:
                yield f"{did} is not tracked"

    def _wrongly_indexed(self, tracked):
        truths = [self.net.truth(did) for did in tracked]
        expected = {(name, t.did) for t in truths if t.active for name in t.collections}
        indexed = {
            tuple(key.decode().removeprefix("collection/").split())
            for partition in range(self.machine.partitions["repos"])
            for key, _ in self.cluster.table("repos", partition=partition).scan(b"collection/")
        }
        return [f"the collection index is wrong about {pair}" for pair in expected ^ indexed]


def check(seed, kind=History):
    """Run one history. Returns None if it ends right, and otherwise a report with its seed."""
    patches = [patch(name, value) for name, value in kind.sizes.items()]
    for each in patches:
        each.start()
    history = kind(seed)
    try:
        history.run()
        problems = history.problems()
    except Exception as error:
        error.add_note(f"in the history with seed {seed}")
        raise
    finally:
        for each in patches:
            each.stop()
    return "\n".join([f"Seed {seed}:", *problems, "after:", *history.log]) if problems else None
