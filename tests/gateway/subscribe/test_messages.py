"""Which events of the topic become which of Jetstream's messages."""

import json

import pytest

from streams.gateway.subscribe.messages import Chunk
from tests.gateway.samples import ALICE, CID, NOTE, REV, compact, stored

SEEN_AT = "2026-05-28T20:26:40.000Z"


def messages(key, event, *, history=False, headers=()):
    (record,) = stored([(key.encode(), compact(event))])
    record.headers = headers
    places = {"partition": 0, "start": 0, "end": 2, "size": 0}
    chunk = Chunk([record], **places, committed_at=1500, first_us=7, limit_us=99)
    return [json.loads(each.json) for each in chunk.events(history=history)]


def commits(live, more, *, history=False):
    body = {"live": live, "did": ALICE, "rev": REV, "collection": NOTE, "rkey": "a"}
    body |= {"action": "update", "uri": "at://", "seen_at": SEEN_AT, **more}
    found = messages("at://", {"type": "record", "record": body}, history=history)
    return [each["commit"] for each in found]


USUAL = {"rev": REV, "operation": "update", "collection": NOTE, "rkey": "a"}
# Its fields have the names of the event's own.
VALUE = {"record": {"repair": True, "cid": "x", "time_us": 7}, "cid": CID}


def test_a_repair_is_a_change_and_a_backfill_is_history():
    assert commits(True, {"prev_cid": CID, **VALUE}) == [USUAL | VALUE]
    assert commits(False, {"repair": True, **VALUE}) == [USUAL | VALUE | {"repair": True}]
    assert commits(False, VALUE) == []
    assert commits(False, VALUE, history=True) == [USUAL | VALUE | {"history": True}]


def test_a_record_with_no_value_comes_only_with_history():
    assert commits(True, {"cid": CID}) == []
    assert commits(True, {"cid": CID}, history=True) == [USUAL | {"cid": CID}]


@pytest.mark.parametrize(
    ("changed", "kinds"),
    [
        (b"", []),
        (b"handle", ["identity"]),
        (b"status", ["account"]),
        (None, ["identity", "account"]),
    ],
)
def test_an_account_s_state_becomes_the_kinds_that_changed(changed, kinds):
    state = {"did": ALICE, "handle": "a.example.com", "is_active": False, "status": "takendown"}
    event = {"type": "identity", "identity": state}
    headers = () if changed is None else [("changed", changed)]
    assert [each["kind"] for each in messages(ALICE, event, headers=headers)] == kinds
    identity, account = messages(ALICE, event, headers=headers, history=True)
    usual = {"did": ALICE, "time": "1970-01-01T00:00:01.500Z"}
    assert identity["identity"] == usual | {"seq": 7, "handle": "a.example.com"}
    assert account["account"] == usual | {"seq": 8, "active": False, "status": "takendown"}
