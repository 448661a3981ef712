from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace

import orjson
import pytest

from streams.atproto.data.cid import RAW_PREFIX, cid_of
from streams.client import _parse
from streams.consumer.events import Bodies, is_repair
from streams.repos.model.repo import Repo
from streams.repos.sync.events import emit_history, emit_records
from streams.runtime.testing import blank_step
from tests.repos.stage import LIKE, POST, Stage

A, B = f"{POST}/a", f"{POST}/b"


def bodies(stage):
    return [event["record"] for event in stage.events if "record" in event]


def repairs(stage):
    return {body["uri"].split("/", 3)[3]: body.get("repair", False) for body in bodies(stage)}


def test_a_commit_tells_the_uri_and_the_previous_cid(stage):
    did = stage.synced({A: {"n": 1}, B: {"n": 2}})
    before = dict(stage.net.truth(did).cids)
    stage.net.write(did, {A: {"n": 3}, B: None, f"{POST}/c": {"n": 4}})
    stage.deliver()
    assert {body["uri"]: body.get("prev_cid") for body in bodies(stage)} == {
        f"at://{did}/{A}": before[A],
        f"at://{did}/{B}": before[B],
        f"at://{did}/{POST}/c": None,
    }


def test_headers_say_what_each_message_is(stage):
    did = stage.synced({A: {"n": 1}})
    stage.net.write(did, {A: None})
    stage.deliver()
    routes = [
        [value for name, value in each.headers if name in ("type", "collection", "action")]
        for each in stage.cluster.messages("events")
    ]
    create, delete = ([b"record", POST.encode(), action] for action in (b"create", b"delete"))
    assert routes == [[b"identity"], create, [b"synced"], delete, delete]


@pytest.mark.parametrize("lost", [False, True])
def test_a_tombstone_alone_gives_the_same_event_as_its_delete(stage, lost):
    did = stage.synced({A: {"n": 1}})
    stage.net.write(did, {A: None})
    if lost:
        stage.frames()
        stage.list(did)
    stage.run()
    delete, tombstone = [each for each in stage.cluster.messages("events") if b"/a" in each.key][1:]
    left = SimpleNamespace(partition=0, key=tombstone.key, value=None, headers=tombstone.headers)
    assert Bodies().of(left) == delete.value
    assert is_repair(delete.value) == _parse(delete.value).repair == lost
    assert (_parse(delete.value).prev_cid is None) == lost


def test_a_frame_that_was_held_keeps_the_time_at_which_it_came(stage):
    did = stage.synced()
    stage.net.create(did)
    stage.net.create(did)
    first, second = stage.frames()
    came = datetime.fromtimestamp(stage.cluster.now, UTC)
    stage.deliver([second])
    stage.wait(2)
    stage.deliver([first])
    times = [_parse(orjson.dumps(event)).seen_at for event in stage.events]
    assert [round((time - came).total_seconds()) for time in times] == [2, 0]


def test_what_a_gap_hid_is_a_repair_and_a_wider_filter_brings_history():
    stage = Stage()
    stage.configure(collections=[POST])
    did = stage.synced({A: {"n": 1}, f"{LIKE}/a": {"n": 1}})
    stage.net.write(did, {B: {"n": 2}})
    stage.frames()
    stage.list(did)
    stage.run()
    stage.configure(collections=[])
    stage.run()
    assert repairs(stage) == {B: True, f"{LIKE}/a": False}


def test_a_live_change_that_the_first_backfill_overtakes_is_not_history(stage):
    did = stage.net.create_account(records={A: {"n": 1}})
    stage.frames()
    stage.net.write(did, {B: {"n": 2}})
    stage.deliver()
    stage.wait(1)
    late = stage.net.create(did)  # its frame comes only after the export
    frames = stage.frames()
    stage.run()
    stage.deliver(frames)
    assert repairs(stage) == {A: False, B: True, late: True}


def test_a_held_change_alone_keeps_a_page_from_being_all_history(stage):
    did = stage.net.create_account(records={A: {"n": 1}})
    stage.frames()
    stage.net.write(did, {B: {"n": 2}})
    stage.run()
    assert repairs(stage) == {A: False, B: True}


def test_a_recent_key_alone_keeps_a_page_from_being_all_history(stage):
    did = stage.net.create_account(records={A: {"n": 1}})
    stage.list(did)
    stage.wait(1)
    late = stage.net.create(did)
    stage.frames()
    stage.run()
    assert repairs(stage) == {A: False, late: True}


def test_a_record_cannot_pass_for_a_repair(stage):
    stage.synced({A: {"a": "b", "repair": True}})
    assert not any(is_repair(each.value) for each in stage.cluster.messages("events"))


def test_an_identity_event_says_what_changed(stage):
    did = stage.synced()
    stage.net.change_handle(did)
    stage.run()
    stage.net.deactivate(did)
    stage.run()
    stage.net.create_account()
    stage.run()
    said = [dict(each.headers).get("changed") for each in stage.cluster.messages("events")]
    assert [each for each in said if each is not None] == [
        b"",
        b"handle",
        b"status",
        b"handle,status",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_history_by_the_collection_is_what_it_would_be_by_the_record(seed):
    random = Random(seed)
    # A page need not hold paths that are well formed: only their characters are checked.
    paths = sorted({"".join(random.choices("ab./0~", k=random.randint(1, 5))) for _ in range(60)})
    paths = sorted({*paths[: seed * 3], f"{POST}/a", f"{POST}/b", f"{POST}gate/a", f"{POST}.x/a"})
    cids = [random.choice([cid_of(p.encode()), RAW_PREFIX + random.randbytes(32)]) for p in paths]
    records = [orjson.dumps({"text": f"%b\n\u00e9{path}"}) for path in paths]
    changes = [("create", *row, None) for row in zip(paths, cids, records, strict=True)]
    results = []
    for emit in (
        lambda step, repo: emit_history(step, repo, paths, cids, records),
        lambda step, repo: emit_records(step, repo, changes, live=False),
    ):
        step, repo = blank_step(), Repo(did="did:web:localhost%3A8080", rev="3k")
        repo.note_valueless([f"{POST}/a", "z/other"])
        emit(step, repo)
        results.append((step.outputs, step.size, step.changes, step.counted(), repo))
    assert results[0] == results[1]
