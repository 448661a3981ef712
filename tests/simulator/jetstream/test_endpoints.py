import json

import pytest

from streams.simulator.chaos import Chaos
from streams.simulator.network import Network
from tests.simulator.reading import messages

XRPC = "/xrpc/network.bsky.jetstream.subscribeEvents"


def connect(net, target="/subscribe"):
    return net.subscribe(net.jetstream.url + target)


def update(**payload):
    return json.dumps({"type": "options_update", "payload": payload})


def test_one_write_in_each_of_the_three_forms(net, did):
    path = net.create(did, "a.b.c")
    net.sync(did)
    truth = net.truth(did)
    cid, record = truth.records[path]
    commit = {"rev": truth.rev, "operation": "create", "collection": "a.b.c", "rkey": path[6:]}
    commit |= {"record": record, "cid": cid}
    event = {"did": did, "time_us": 1_800_000_000_000_000, "kind": "commit", "commit": commit}

    assert messages(connect(net, "/subscribe?cursor=1")) == [event | {"cursor": 1}]
    first, second = (each["payload"] for each in messages(connect(net, XRPC + "?cursor=1")))
    assert first.pop("$type") == "network.bsky.jetstream.subscribeEvents#commit"
    assert first == {"seq": 1, "did": did, "time": "2027-01-15T08:00:00.000000Z"} | commit
    assert second["sync"]["rev"] == truth.rev
    net.jetstream.version = "legacy"
    assert messages(connect(net, "/subscribe?cursor=1")) == [event]
    assert connect(net, XRPC).refusal.status == 404


def test_collections_filter_commits_and_dids_filter_everything(net):
    wanted, other = net.populate(2)
    old = connect(
        net, f"/subscribe?wantedCollections=a.b.*&wantedCollections=x.y.z&wantedDids={wanted}"
    )
    new = connect(net, XRPC + "?kinds=commit&collections=a.b.c&maxMessageSizeBytes=900")
    for did in wanted, other:
        net.write(did, {"a.b.c/1": {}, "a.bc.d/1": {}, "x.y.z/1": {}, "a.b.c/2": {"t": "x" * 900}})
        net.deactivate(did)
    assert [event["kind"] for event in messages(old)] == ["commit"] * 3 + ["account"]
    assert [event["payload"]["did"] for event in messages(new)] == [wanted, other]


@pytest.mark.parametrize(
    "target",
    [
        "/subscribe?wantedCollections=a.b*",
        "/subscribe?wantedDids=nobody",
        "/subscribe?cursor=soon",
        "/subscribe?" + "wantedCollections=a.b.c&" * 101,
        XRPC + "?wantedCollections=a.b.c",
        XRPC + "?kinds=account&collections=a.b.c",
        XRPC + "?compress=true",
        XRPC + "?zstdDictionary=1",
    ],
    ids=lambda target: target[-30:],
)
def test_bad_options_are_refused_before_the_upgrade(net, target):
    assert connect(net, target).refusal.status == 400


def test_nothing_comes_before_hello_and_an_update_replaces_the_filter(net, did):
    net.write(did, {"a.b.c/1": {}, "x.y.z/1": {}})
    subscription = connect(net, "/subscribe?requireHello=true&cursor=1&wantedCollections=x.y.z")
    assert subscription.read() == []
    subscription.send(update(wantedCollections=["a.b.c"]))
    assert [event["commit"]["collection"] for event in messages(subscription)] == ["a.b.c"]
    subscription.send(update(wantedDids=["nobody"]))
    assert (subscription.error, subscription.close_code) == ("invalid DID: nobody", 1008)


def test_cursors_are_inclusive_within_the_window(net, did, clock):
    start = int(clock.now * 1e6)
    for _ in range(3):
        net.create(did)
        clock.now += 15 * 3600

    def seen(cursor):
        return [event["cursor"] for event in messages(net.subscribe(net.jetstream, cursor))]

    assert seen(1) == seen(start) == seen(start + 15 * 3600 * 10**6) == [2, 3]
    assert (seen(3), seen(9), seen(start * 2)) == ([3], [], [])
    assert connect(net, XRPC + "?cursor=1").refusal.json()["error"] == "CursorTooOld"
    notice, first, _ = (
        each["payload"] for each in messages(connect(net, f"{XRPC}?cursor={start}"))
    )
    assert (notice["name"], first["seq"]) == ("OutdatedCursor", 2)


def test_hints_go_wrong_on_one_jetstream_and_nowhere_else(clock):
    net = Network(clock=clock, jetstreams=2)
    [did] = net.populate(1)
    spoilt, sound, relay = map(net.subscribe, [*net.jetstreams, net.relay])
    for fault in "lost", "repeated", "altered":
        with net.hints(fault, on="jetstream0"):
            net.update(did, f"a.b.c/{fault}")
    net.forge_hint(did, path="a.b.c/forged", on="jetstream0")

    def real(event):
        commit = event["commit"]
        return commit["rkey"], net.was_real(did, f"a.b.c/{commit['rkey']}", commit["cid"])

    expected = [("repeated", True)] * 2 + [("altered", False), ("forged", False)]
    assert list(map(real, messages(spoilt))) == expected
    assert [(event["cursor"], real(event)[1]) for event in messages(sound)] == [
        (seq, True) for seq in (1_000_001, 1_000_002, 1_000_003)
    ]
    assert len(relay.read()) == 3
    net.forge_hint(did, "account")
    assert messages(sound)[0]["account"]["status"] == "deleted"


@pytest.mark.parametrize(("version", "count"), [("legacy", 2), ("v2", 0)])
def test_only_the_legacy_server_passes_on_a_forged_commit(net, did, version, count):
    net.jetstream.version = version
    subscription = connect(net)
    for how in "forged", "tampered-ops", "garbled", "tampered-block":
        net.forge(did, how)
    assert len(subscription.read()) == count


def test_bad_hints_leave_the_history_of_a_seed_alone(clock):
    def history(rate):
        net = Network(clock=clock)
        net.populate(3, 10)
        chaos = Chaos(net, hint_fault_rate=rate)
        for _ in range(60):
            chaos.step()
        return net.relay.log.frames, net.subscribe(net.jetstream, 0).read()

    (frames, hints), (same_frames, other_hints) = history(0), history(0.5)
    assert frames == same_frames
    assert hints != other_hints
