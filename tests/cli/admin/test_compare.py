"""How `standpipe verify` judges a record."""

import cbor2
import pytest
from msgspec import json

from streams.atproto.data.cid import cid_of, cid_text
from streams.atproto.data.records import record_json
from streams.cli.admin.compare import Copy, FetchedRepo, Wanted, _apply, judge
from streams.repos.audit import topic_copy
from streams.repos.model.position import tid_at
from streams.scope import Filter

PATH = "a.b.c/k"
ODD = [0.1, 1e300, 2**53 + 1, 2**64 - 1, -(2**64)]


def problems(real, emitted, wanted=None, path=PATH):
    """What one repo's check and that of `--all` say, which must be the same."""
    block = cbor2.dumps(real, canonical=not isinstance(real["n"], float))
    true = (wanted or Wanted(Filter())).among([(path, cid_of(block), record_json(block))])
    copy, held = Copy(), None
    if emitted is not False:
        change = {"collection": "a.b.c", "rkey": path[6:], "action": "create"}
        change |= {"cid": cid_text(cid_of(block))} | ({"record": emitted} if emitted else {})
        event = json.encode({"type": "record", "record": change})
        _apply(copy, event)
        _, row = topic_copy.summarize(f"at://did:plc:a/{path}".encode(), event, values=True)
        held = topic_copy.Held(row[:36], row[36:])
    found = list(copy.differences(FetchedRepo(records=true)))
    assert found == list(filter(None, [judge(path, held, true[path])]))
    return [each.problem for each in found]


@pytest.mark.parametrize("number", ODD)
def test_floats_and_large_integers_are_compared_exactly(number):
    assert problems({"n": number}, {"n": number}) == []
    near = number + 1 if isinstance(number, int) else number * (1 + 2**-52)
    assert problems({"n": number}, {"n": near}) == [
        "the topic has a value that does not match its CID"
    ]


def test_only_such_a_record_may_have_its_cid_alone_as_format_1_stored_it():
    assert [problems({"n": number}, None) for number in ODD] == [[]] * len(ODD)
    assert problems({"n": 1}, None) == ["the topic has its CID but not its value"]


def test_the_topic_must_have_what_a_condition_keeps_and_no_more():
    wanted = Wanted(Filter(where=["a.b.c=n > `1`"]))
    assert problems({"n": 1}, False, wanted) == problems({"n": 2}, {"n": 2}, wanted) == []
    assert problems({"n": 2}, False, wanted) == ["missing from the topic"]
    assert problems({"n": 1}, {"n": 1}, wanted) == ["in the topic, but left out by --where"]


def test_without_backfill_only_history_may_be_missing():
    wanted = Wanted(Filter(), tid_at(1.7e9))
    old, new = (f"a.b.c/{tid_at(time)}" for time in (1.6e9, 1.71e9))
    assert problems({"n": 1}, False, wanted, old) == problems({"n": 1}, False, wanted) == []
    assert problems({"n": 1}, False, wanted, new) == ["missing from the topic"]
    assert problems({"n": 1}, {"n": 2}, wanted, old) != []
