from random import Random

import pytest

from streams.simulator.chaos import Chaos
from streams.simulator.data.identifiers import cid_bytes, random_cid
from streams.simulator.network import PROFILES, Network
from tests.simulator.reading import heard, outcome, read_car, xrpc

OK, BROKEN = (200, None), (500, "InternalServerError")
INVALID, NO_REPO, NO_RECORD = (
    (400, "InvalidRequest"),
    (400, "RepoNotFound"),
    (400, "RecordNotFound"),
)
TAKEN_DOWN, DEACTIVATED = (400, "RepoTakendown"), (400, "RepoDeactivated")


def ask(net, method, **params):
    return net.answer(xrpc(net.pdses[0], method, **params))


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        # Has a root; unknown CID; absent record; blocks since the head; takendown; deleted
        ("reference", [False, INVALID, OK, 0, TAKEN_DOWN, NO_REPO]),
        ("tranquil", [False, INVALID, NO_RECORD, 0, TAKEN_DOWN, NO_REPO]),
        ("rsky", [False, BROKEN, OK, 0, BROKEN, BROKEN]),
        ("cocoon", [True, BROKEN, OK, 3, OK, BROKEN]),
        ("arroba", [True, (400, "BlockNotFound"), NO_RECORD, 1, DEACTIVATED, DEACTIVATED]),
        ("cirrus", [True, OK, OK, 3, TAKEN_DOWN, (404, "RepoNotFound")]),
    ],
)
def test_each_program_answers_in_its_own_way(net, profile, expected):
    net.set_profile(0, profile)
    did = net.create_account(pds=0, records=1)
    truth = net.truth(did)
    found = [
        read_car(ask(net, "sync.getBlocks", did=did, cids=truth.root).body)[0] is not None,
        outcome(ask(net, "sync.getBlocks", did=did, cids=[truth.root, random_cid(Random(0))])),
        outcome(ask(net, "sync.getRecord", did=did, collection="a.b.c", rkey="d")),
        len(read_car(ask(net, "sync.getRepo", did=did, since=truth.rev).body)[1]),
    ]
    for action in net.take_down, net.delete_account:
        action(did)
        found.append(outcome(ask(net, "sync.getRepo", did=did)))
    assert found == expected


def test_cocoon_keeps_stale_blocks_omits_prev_and_lists_the_newest(net):
    net.set_profile(0, "cocoon")
    *_, did = dids = net.populate(501, 501, pds=0, skew=False)
    [(path, stale)] = net.truth(did).cids.items()
    subscription = net.subscribe(net.relay)
    net.update(did, path)
    [(_, frame)] = heard(subscription)
    assert "prevData" in frame
    assert "prev" not in frame["ops"][0]
    assert cid_bytes(stale) in read_car(ask(net, "sync.getRepo", did=did).body)[1]
    listing = ask(net, "sync.listRepos", limit=10).json()
    assert [repo["did"] for repo in listing.pop("repos")] == dids[:0:-1]
    assert listing == {}
    assert outcome(ask(net, "repo.describeRepo", repo="did:plc:x")) == NO_REPO


def test_bridgy_fed_has_low_revs_short_proofs_and_no_export_of_old_repos(net, clock):
    net.set_profile(0, "bridgy-fed")
    did = net.create_account(pds=1, records={f"a.b.c/k{n}": {} for n in range(100)})
    net.migrate(did, 0)
    subscription = net.subscribe(net.relay)
    net.create(did)
    [(_, frame)] = heard(subscription)
    assert (frame["rev"][:9], frame["since"]) == ("222222222", None)

    proof = ask(net, "sync.getRecord", did=did, collection="a.b.c", rkey="k70").body
    assert proof == ask(net, "sync.getRecord", did=did, collection="a.b.c", rkey="k30").body
    assert ask(net, "sync.getRepo", did=did).status == 200
    clock.now += 12 * 3600 + 1
    assert ask(net, "sync.getRepo", did=did).status == 501
    with pytest.raises(ValueError, match="before it has accounts"):
        net.set_profile(0, "reference")


def test_the_reference_pds_misstates_an_import_and_hides_inactive_handles(net, did):
    net.set_profile(0, "reference")
    backup = net.back_up(did)
    net.create(did)
    before = net.truth(did)
    net.restore(did, backup)
    [listed] = ask(net, "sync.listRepos").json()["repos"]
    assert (listed["head"], listed["rev"]) == (before.commit, before.rev)
    assert ask(net, "sync.getLatestCommit", did=did).json()["rev"] > before.rev > net.truth(did).rev

    resolve = xrpc(net.resolver, "identity.resolveHandle", handle=before.handle)
    net.take_down(did)
    assert net.answer(resolve).status == 400
    net.activate(did)
    assert net.answer(resolve).json() == {"did": did}


def test_a_mixed_network_has_every_program_and_lives_through_chaos():
    net = Network(pdses=7, relays=2, profiles="mixed")
    assert {pds.profile for pds in net.pdses} == set(PROFILES.values()) - {PROFILES["default"]}
    net.populate(14, 100)
    chaos = Chaos(net, lifecycle_rate=0.5, hint_fault_rate=0.3, relay_takedown_rate=0.1)
    steps = " ".join(chaos.step() for _ in range(400))
    assert all(word in steps for word in ("migrate", "relay_reinstate", "forges", "hints altered"))
    assert len(net.subscribe(net.jetstream, 0).read()) > 300
