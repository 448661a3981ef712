"""The soak can fail: its witness objects to each kind of wrong."""

import json
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.samples import Sample

from streams.simulator.network import Network
from tests.soak.lull import Lull, SilentLosses
from tests.soak.verdict import Witness
from tests.soak.ways import Wanted
from tests.support.kafka import create_topic, produce

PATH = "app.bsky.feed.post/a"


@pytest.fixture
def app(kafka, prefix):
    """A deployment in which the test plays the workers."""
    network = Network()
    network.create_account(records={PATH: {"text": "hello"}})
    create_topic(kafka, f"{prefix}events")
    app = SimpleNamespace(
        broker=kafka,
        topic=prefix.__add__,
        simulator=SimpleNamespace(network=network),
        http=SimpleNamespace(get=lambda _: httpx.Response(200)),
        wait_for=lambda condition, *_: condition(),
        workers=lambda: [SimpleNamespace(role="gateway", url="")],
        samples=[],
        letters=[],
    )
    app.metrics, app.dead_letters = app.samples.copy, app.letters.copy
    return app


def creation(app, rkey="a"):
    network = app.simulator.network
    truth = network.truth(network.dids[0])
    cid, value = truth.records[PATH]
    change = {"did": truth.did, "collection": "app.bsky.feed.post", "rkey": rkey, "cid": cid}
    change |= {"action": "create", "live": True, "rev": truth.rev, "record": value}
    key = f"at://{truth.did}/app.bsky.feed.post/{rkey}"
    return key, json.dumps({"type": "record", "record": change})


def identity(app):
    network = app.simulator.network
    truth = network.truth(network.dids[0])
    body = {"did": truth.did, "handle": truth.handle, "status": "active", "is_active": True}
    return truth.did, json.dumps({"type": "identity", "identity": body})


def everything(app):
    return lambda: Wanted(app.simulator.network.dids, None)


def objections(app, events):
    produce(app.broker, app.topic("events"), [identity(app), *events])
    with Witness(app) as witness:
        witness.follow()
        return {line.partition(":")[0] for line in witness.judge(everything(app), patience=0)}


def test_a_missing_record(app):
    assert objections(app, []) == {"Differs"}


def test_a_record_that_never_was_real(app):
    assert "Untrue" in objections(app, [creation(app), creation(app, rkey="forged")])


def test_a_change_that_came_twice(app):
    assert "Twice or out of order" in objections(app, [creation(app), creation(app)])


def test_work_that_is_left_waiting(app):
    app.samples.append(Sample("standpipe_repos", {"state": "desynchronized"}, 1))
    assert objections(app, [creation(app)]) == {"Left waiting"}


def test_an_exception_in_a_handler(app):
    app.letters.append({"reason": "handler-error", "role": "repos", "subject": "", "detail": ""})
    assert "A handler failed" in objections(app, [creation(app)])


def test_a_right_copy_that_was_never_compacted(app):
    assert objections(app, [creation(app)]) == {"Not compacted"}


def lull_objections(app, done=None, problems=(), **repos):
    """The record is missing, and the status is well but for what is given."""
    totals = {"states": {"active": 1}, "held": 0, "queues": {"retry": 0}} | repos
    status = {"problems": problems, "troubled_hosts": [], "repos": totals}
    app.http.get = lambda *_, **__: httpx.Response(200, json=status)
    losses = SilentLosses()
    for line in done or ():
        losses.note(line.format(app.simulator.network.dids[0]), by_hints="jetstream" in done[0])
    with Witness(app) as witness:
        lines = Lull(app, witness, losses, believed_after=0).judge(everything(app), patience=0)
    return {line.partition(":")[0] for line in lines}


def test_a_status_that_is_well_beside_a_wrong_copy(app):
    assert lull_objections(app) == {"Wrong while the status is well"}
    for honest in ({"problems": ["down"]}, {"held": 1}, {"states": {"pending": 1}}):
        assert lull_objections(app, **honest) == {"Never came right"}


def test_only_a_change_of_which_nothing_told_is_left_to_a_sweep(app):
    assert lull_objections(app, ["write {} (lost)"]) == set()
    assert lull_objections(app, ["hints lost on jetstream0; write {}", "write {}"]) == set()
    for told in (["write {} (lost)", "write {}"], ["write {} (repeated)"]):
        assert lull_objections(app, told) == {"Wrong while the status is well"}
