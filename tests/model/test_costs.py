"""What a new repo writes to the changelogs on its way from a listing to `active`."""

from collections import Counter
from random import Random

from streams.messages import Configure
from streams.runtime.testing import START
from streams.scope import Config, Mode, Scope
from streams.settings import Settings
from streams.simulator.network import Network
from tests.model.machine import ROLES, Machine

REPOS = 40
COLLECTIONS = ["app.bsky.feed.like", "app.bsky.graph.follow"]


def test_a_new_repo_stores_no_timer_and_no_list_that_it_soon_leaves():
    net = Network(pdses=1, clock=lambda: START)
    net.populate(REPOS, REPOS * 20, skew=False, collections=COLLECTIONS, handles=False)
    source = net.pdses[0].url
    settings = Settings(
        relay=[source], plc=net.plc.url, handle_resolver=net.resolver.url, allow_private_hosts=True
    )
    machine = Machine(settings, net, Random(1))
    config = Config(version=1, sources=(source,), scope=Scope(version=1, mode=Mode.FULL))
    for role in ROLES:
        machine.cluster.feed(f"{role}-commands", None, Configure(config=config))
    machine.advance(60)
    assert {machine.view(did).state for did in net.dids} == {"active"}

    def written(role):
        """For a repo. Counters and checkpoints, which name no DID, cost a step and not a repo."""
        keys = [each.key.decode() for each in machine.cluster.messages(f"{role}-state-changelog")]
        counts = Counter(key.partition("/")[0] for key in keys if "did:" in key)
        return {name: each for name, count in counts.items() if (each := round(count / REPOS))}

    assert written("repos") == {
        "repo": 3,  # listed, resolved, synced
        "history": 1,
        "list": 2,  # tracked, active
        "mark": 1,
        "collections": 1,
        "collection": len(COLLECTIONS),
        "chunk": 1,
    }
    # A queue's two rows are each put and deleted.
    assert written("hosts") == {"work": 2, "work-rank": 2}
    assert written("identity") == {
        "want": 2,
        "want-rank": 2,
        "watch": 2,
        "known": 1,
        "check": 1,
        "check-rank": 1,
    }
