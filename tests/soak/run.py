"""One soak: start everything, do harm in rounds with a lull after each, and judge."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from random import Random

from streams.broker.server import Broker
from streams.simulator.chaos import Chaos
from streams.simulator.model.profiles import MIXED
from streams.simulator.server import Simulator
from tests.soak.databases import Databases
from tests.soak.faults import Faults
from tests.soak.journal import Journal
from tests.soak.lull import Lull, SilentLosses
from tests.soak.verdict import EVENTS_COMPACTION, Witness
from tests.soak.ways import Way
from tests.support.background import repeating
from tests.support.instance import ROLES, Workers
from tests.support.postgres import postgres_server

PATIENCE = 300  # seconds to start, and to end right once all is calm
CHANGELOGS = [f"{role}-state-changelog" for role in ROLES if role != "gateway"]

_CLEANER = {"log.cleaner.backoff.ms": "1000", "log.cleaner.min.cleanable.ratio": "0.01"}
_COMPACTION = {
    **{f"{topic}:segment.ms": 5000 for topic in ("events", *CHANGELOGS)},
    **{f"{topic}:delete.retention.ms": 60_000 for topic in CHANGELOGS},
    **{f"events:{name}": value for name, value in EVENTS_COMPACTION.items()},
}
# What a lost last frame leaves wrong is mended by timers, so they must run within the soak.
_SETTINGS = {
    "full_network": True,
    "workers": dict.fromkeys(ROLES, 2),
    "partitions": {"firehose": 2, "hosts": 2, "identity": 2, "repos": 4},
    "topic_config": _COMPACTION,
    "commit_interval": 0.1,
    "sweep_interval": 8,  # a repo that stays unchanged is checked after up to eight of them
    "request_deadline": 20,
    "identity_ttl": 30,
    "handle_interval": 3,
    "handle_rest": 10,
    "failed_retry_delay": 10,
    "stall_timeout": 5,
}


def soak(folder, seconds, seed, rate):
    """Returns counts of what happened, and a line for each thing that is wrong."""
    with ExitStack() as stack:
        journal = stack.enter_context(Journal(folder / "journal.log"))
        simulator = stack.enter_context(
            Simulator(seed, pdses=len(MIXED), profiles="mixed", relays=2, jetstreams=2)
        )
        network = simulator.network
        network.relays[0].directory, network.relays[1].directory = "collectiondir", "lightrail"
        network.jetstreams[1].version = "legacy"
        network.populate(repos=40, records=2000)
        broker = stack.enter_context(Broker(folder / "kafka", properties=_CLEANER))
        postgres = stack.enter_context(postgres_server(fsync="off"))
        app = Workers(
            folder,
            broker.bootstrap,
            "soak.",
            simulator,
            static=seed % 2 == 1,
            env={"STANDPIPE_WAIT": str(PATIENCE)},
            relay=[relay.url for relay in network.relays],
            **_SETTINGS,
        )
        stack.push(app)
        app.start(wait=False)
        databases = Databases(app, postgres)
        app.wait_healthy(PATIENCE)
        journal.say(f"All is up, with {'static' if app.static else 'dynamic'} membership")

        witness = stack.enter_context(Witness(app, databases))
        rounds = Rounds(app, broker, databases, witness, journal, seed, rate)
        try:
            failures = rounds.play(seconds)
        except AssertionError as error:
            failures = [str(error)]
        return rounds.counts + rounds.faults.counts + witness.counts, failures


class Rounds:
    """In each, the deployment syncs in another way while the network acts and faults strike."""

    def __init__(self, app, broker, databases, witness, journal, seed, rate):
        self.counts = Counter()
        self._random = Random(f"soak {seed}")
        self.faults = Faults(app, broker, databases, witness, self._random, journal)
        self._app = app
        self._witness = witness
        self._journal = journal
        self._seed = seed
        self._rate = rate
        self._losses = SilentLosses()
        self._chaos = Chaos(
            app.simulator.network,
            seed,
            fault_rate=0.1,
            host_fault_rate=0.03,
            lifecycle_rate=0.2,
            hint_fault_rate=0.1,
            relay_takedown_rate=0.01,
        )

    def play(self, seconds):
        """Go on for `seconds`, and for at least the two rounds that deal every fault."""
        deadline = time.monotonic() + seconds
        number, last, failures = 0, False, []
        while not (last or failures):
            way = Way.of_round(number, self._seed, self._random)
            settle_scope = partial(self.faults.settle_scope, way)
            self._do_harm(way)
            last = number >= 1 and time.monotonic() > deadline
            if last:
                self.faults.end()
            calm = time.monotonic()
            self._journal.say("The network stands still")
            failures = Lull(self._app, self._witness, self._losses).judge(settle_scope, PATIENCE)
            self.counts["result: accounts left to a sweep in lulls"] += len(self._losses.dids)
            self._witness.expect_each_once()
            if last and not failures:
                failures = self._witness.judge(settle_scope, PATIENCE)
            self._journal.say(f"Judged {time.monotonic() - calm:.0f} s later")
            number += 1
        return failures

    def _do_harm(self, way):
        self._journal.say(f"A round by {way}")
        self.counts[f"rounds: {way}"] += 1
        self._app.apply(**way.settings(self._chaos.network))
        self.faults.settle_scope(way)
        with (
            repeating(self._witness.follow, 0.5) as following,
            repeating(partial(self._act, way), 1 / self._rate) as acting,
        ):
            self.faults.inflict(
                until=lambda: following.done() or acting.done() or self._witness.damning()
            )
        self._chaos.settle()
        self._tell_of_takedowns(way)

    def _tell_of_takedowns(self, way):
        """No sweep finds one that no stream told of, and Jetstream tells only of its relay's."""
        network = self._chaos.network
        for did in network.dids:
            for relay in network.truth(did).taken_down_by:
                if way.by_hints and network.host(relay) is not network.relay:
                    network.relay_reinstate(did, relay)
                    self._losses.dids.add(did)
                else:
                    network.relay_take_down(did, relay)

    def _act(self, way):
        done = self._chaos.step()
        self._journal.note(done)
        self._losses.note(done, by_hints=way.by_hints)
        self.counts.update(_kinds(done))


def _kinds(done):
    """What to count for one line of `Chaos.step`."""
    *notes, action = done.split("; ")
    yield "network: writes" if action.startswith("write ") else "network: account changes"
    if action.endswith(")"):
        yield "network: actions with lost, late, repeated or damaged frames"
    for note in notes:
        if "jetstream" in note:
            yield "network: lost, repeated, altered or forged hints, and cut Jetstreams"
        else:
            yield "network: forged frames" if " commit of " in note else "network: host faults"
