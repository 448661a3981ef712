"""One soak: start everything, do harm for a while, calm down, and judge."""

import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from streams.broker.server import Broker
from streams.simulator.chaos import Chaos
from streams.simulator.server import Simulator
from tests.soak.background import Journal, repeating
from tests.soak.faults import Faults
from tests.soak.verdict import EVENTS_COMPACTION, Witness
from tests.support.instance import ROLES, Workers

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
    "sweep_interval": 20,
    "identity_ttl": 30,
    "handle_interval": 3,
    "handle_rest": 10,
    "failed_retry_delay": 10,
    "stall_timeout": 5,
}


def soak(folder, seconds, seed, rate):
    """Returns counts of what happened, and a line for each thing that is wrong."""
    random = Random(f"soak {seed}")
    with ExitStack() as stack:
        journal = stack.enter_context(Journal(folder / "journal.log"))
        simulator = stack.enter_context(Simulator(seed=seed, pdses=3, relays=2))
        network = simulator.network
        network.populate(repos=40, records=2000)
        broker = stack.enter_context(Broker(folder / "kafka", properties=_CLEANER))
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
        app.wait_healthy(PATIENCE)
        journal.say(f"All is up, with {'static' if app.static else 'dynamic'} membership")

        witness = stack.enter_context(Witness(app))
        chaos = Chaos(network, seed, fault_rate=0.1, host_fault_rate=0.03, lifecycle_rate=0.2)
        faults = Faults(app, broker, witness, random, journal)
        actions = Counter()

        def act():
            done = chaos.step()
            journal.note(done)
            actions.update(_kinds(done))

        try:
            with repeating(witness.follow, 0.5) as following, repeating(act, 1 / rate) as acting:
                faults.inflict(
                    seconds, until=lambda: following.done() or acting.done() or witness.damning()
                )
            chaos.settle()
            faults.end()
            journal.say("All is calm")
            calm = time.monotonic()
            failures = witness.judge(faults.settle_scope, PATIENCE)
            journal.say(f"Judged {time.monotonic() - calm:.0f} s later")
        except AssertionError as error:
            failures = [str(error)]
        return actions + faults.counts + witness.counts, failures


def _kinds(done):
    """What to count for one line of `Chaos.step`."""
    *notes, action = done.split("; ")
    yield "network: writes" if action.startswith("write ") else "network: account changes"
    if action.endswith(")"):
        yield "network: actions with lost, late, repeated or damaged frames"
    for note in notes:
        yield "network: forged frames" if " commit of " in note else "network: host faults"
