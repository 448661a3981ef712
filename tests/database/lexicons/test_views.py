import json
import time
from datetime import UTC, datetime

import pytest

from streams.database import schema
from streams.database.errors import DatabaseRefused
from streams.database.lexicons.catalog import Lexicons
from streams.database.location import DatabaseLocation
from streams.database.writer import validation
from tests.database.events import identity, put, select, write
from tests.database.lexicons.samples import NOTE, lexicon, note_lexicon

FIELDS = {
    "text": {"type": "string"},
    "createdAt": {"type": "string", "format": "datetime"},
    "order": {"type": "integer", "default": 7},
    "isPinned": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "uri": {"type": "string", "default": "it's 100%?"},
    "x'); DROP TABLE records; --": {"type": "string"},
}


def install(database, *documents):
    lexicons = Lexicons({str(n): each for n, each in enumerate(documents)})
    with DatabaseLocation.parse(database).writer() as session:
        schema.create(session)
        validation.install(session, lexicons, time.time())
    return lexicons.why_invalid


def note(rkey, did="did:plc:a", **fields):
    return put(f"at://{did}/{NOTE}/{rkey}", {"$type": NOTE, **fields})


def test_a_view_has_typed_columns_and_only_valid_records_of_active_accounts(database):
    events = [
        identity("did:plc:a"),
        note(1, text="007", createdAt="2024-01-01T01:00:00+02:00", isPinned=True, tags=["a"]),
        note(2, text="year 0", createdAt="0000-01-01T00:00:00Z", order=2**63 - 1),
        note(3, text="bad", createdAt="now-ish", order="many", isPinned="maybe"),
        note(4, "did:plc:hidden", text="hidden"),
        identity("did:plc:hidden", status="deactivated"),
    ]
    write(database, events, install(database, lexicon(NOTE, FIELDS)))
    columns = 'handle, text, "order", is_pinned, record_uri, tags, created_at'
    where = "\"order\" > 0 AND (is_pinned OR TRUE) AND created_at > '0001-01-01'"
    first = select(database, f"SELECT {columns} FROM com_example_note WHERE {where} ORDER BY rkey")[
        0
    ]
    assert first[:5] == ("alice.test", "007", 7, True, "it's 100%?")
    assert json.loads(first[5]) == ["a"]
    assert first[6] in ("2023-12-31T23:00:00.000Z", datetime(2023, 12, 31, 23, tzinfo=UTC))
    assert select(database, 'SELECT sum(1), max("order") FROM com_example_note') == [(2, 2**63 - 1)]
    assert select(database, "SELECT rkey, invalid FROM records WHERE invalid IS NOT NULL") == [
        ("3", "createdAt must have the format datetime")
    ]


def test_a_field_can_be_added_under_a_view_of_the_users(database):
    write(database, [note(1, text="a", mood="calm")], install(database, note_lexicon()))
    with DatabaseLocation.parse(database).writer() as own:
        own.rows("CREATE VIEW mine AS SELECT text FROM com_example_note")
    install(database, lexicon(NOTE, {"mood": {"type": "string"}, "text": {"type": "string"}}))
    assert select(database, "SELECT mood, mine.text FROM com_example_note, mine") == [("calm", "a")]


def test_a_table_of_the_users_with_a_views_name_is_left_alone(database):
    with DatabaseLocation.parse(database).writer() as own:
        own.rows("CREATE TABLE com_example_note (mine TEXT)")
    with pytest.raises(DatabaseRefused, match="`com_example_note`, the name that the view"):
        install(database, note_lexicon())
