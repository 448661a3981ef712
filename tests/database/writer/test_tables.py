import json
import random

import pytest

from streams.atproto.limits import MAX_NESTING, MAX_RECORD_JSON_BYTES
from streams.database.location import DatabaseLocation
from streams.database.writer import link_tables
from streams.database.writer.changes import fold
from streams.runtime.kafka.clients import Record
from tests.database.contents import Contents
from tests.database.events import cid_of, delete, identity, put, select, tombstone, write

ALICE = "did:plc:alice"
NOTE = f"at://{ALICE}/com.example.note/3kabcdefgh222"


def random_value(rng):
    def target():
        return f"at://did:plc:other/com.example.note/{rng.randrange(3)}"

    value = {name: target() for name in ("subject", "list", "via") if rng.random() < 0.6}
    if rng.random() < 0.2:
        value["many"] = [
            f"https://example.com/{rng.randrange(12)}" for _ in range(rng.randrange(12))
        ]
    return value


@pytest.mark.parametrize("seed", range(2))
def test_any_history_leaves_the_fold_with_right_links_and_counts(database, seed, monkeypatch):
    monkeypatch.setattr(link_tables, "_PART_BYTES", 2000 if seed else 2**20)
    rng, records, hidden = random.Random(seed), {}, set()
    for _ in range(25):
        events = []
        for _ in range(rng.choice([1, 3, 30])):
            did = f"did:plc:{rng.choice(['a', 'ab', 'b', 'c'])}"
            uri, dice = (
                f"at://{did}/com.example.{rng.choice('xy')}/{rng.randrange(5)}",
                rng.random(),
            )
            if dice < 0.6:
                value = random_value(rng)
                records[uri] = cid_of(value), value
                events.append(put(uri, value))
            elif dice < 0.85:
                records.pop(uri, None)
                events.append(rng.choice([delete, tombstone])(uri))
            else:
                hidden ^= {did}
                events.append(identity(did, status="takendown" if did in hidden else "active"))
        write(database, events)
        contents = Contents(database)
        assert (contents.records, contents.faults()) == (records, {})
        shown = {uri for uri in records if uri.split("/")[2] not in hidden}
        assert {uri for (uri,) in select(database, "SELECT uri FROM active_records")} == shown


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "did:plc:deep"


def noise(length):
    """Text that does not compress, as an index would otherwise hold it."""
    return random.Random(0).randbytes(length // 2).hex()


AWKWARD = {
    "nul": lambda: {"text": "a\0b", "k\0ey": "did:plc:x", "not": "\\u0000", "link": "did:plc:a\0"},
    "largest": lambda: {"text": noise(MAX_RECORD_JSON_BYTES - 20)},
    "deepest": lambda: nested(MAX_NESTING),
    "long link": lambda: {"a": "https://example.com/" + noise(900_000), "b": "did:plc:b"},
    "long path": lambda: {noise(1000): "did:plc:a", noise(50_000): "did:plc:b", "c": "did:plc:c"},
    "many links": lambda: {"all": [f"a:{n}" for n in range(3000)]},
    "sql": lambda: {"'); DROP TABLE records; --": "x:');DROP/**/TABLE?%s\\\"{}", "n": "123"},
    "unreadable": lambda: None,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_record_of_the_topic_is_stored_exactly_and_can_be_deleted(database, name):
    value = AWKWARD[name]()
    write(database, [put(NOTE, value)])
    contents = Contents(database)
    assert (contents.records, contents.faults()) == ({NOTE: (cid_of(value), value)}, {})
    write(database, [tombstone(NOTE)])
    contents = Contents(database)
    assert (contents.records, contents.faults()) == ({}, {})


def test_odd_numbers_keep_their_spelling(database):
    value = {"a": 1e300, "b": -0.0, "c": 2**63 + 1}
    event = put(NOTE, value)
    event.value = event.value.replace(b',"cid"', b' ,"cid"')
    write(database, [event])
    assert json.dumps(Contents(database).records[NOTE][1]) == json.dumps(value)


def test_a_key_that_looks_like_a_number_stays_text(database):
    write(database, [put(f"at://{ALICE}/com.example.note/007", {"text": "1e3"})])
    assert select(database, "SELECT rkey, record ->> 'text' FROM records") == [("007", "1e3")]


def test_an_edit_is_an_update_so_the_users_rows_that_refer_to_it_stay(database):
    write(database, [put(NOTE, {"text": "first"})])
    with DatabaseLocation.parse(database).writer() as own:
        own.rows("CREATE TABLE pins (uri TEXT REFERENCES records (uri) ON DELETE CASCADE)")
        own.rows("INSERT INTO pins VALUES (?)", [NOTE])
    write(database, [put(NOTE, {"text": "second"})])
    assert select(database, "SELECT * FROM pins") == [(NOTE,)]
    write(database, [delete(NOTE)])
    assert select(database, "SELECT * FROM pins") == []


def test_a_message_that_is_no_event_is_set_aside_and_an_unknown_type_passed_over():
    bodies = [b"not json", b"[]", b'{"record":{"did":1}}', b'{"type":"later","later":{}}']
    messages = [Record(0, n, 0, b"key", body, ()) for n, body in enumerate(bodies)]
    changes = fold([*messages, put(NOTE, {})])
    assert (changes.unreadable, list(changes.records)) == (messages[:3], [NOTE])
