import pytest

from streams.database import schema
from streams.database.errors import DatabaseEmpty, DatabaseFailure, DatabaseRefused
from streams.database.location import DatabaseLocation


def test_a_reader_finds_the_tables_once_they_are_made_and_cannot_write(database):
    location = DatabaseLocation.parse(database)
    with pytest.raises(DatabaseEmpty), location.reader() as reader:
        reader.rows("SELECT * FROM records")
    with location.writer() as writer, location.reader() as reader:
        schema.create(writer)
        schema.create(writer)
        assert reader.relations() == schema.OUR_RELATIONS
        with pytest.raises(DatabaseFailure, match=r"read-?only"):
            reader.rows("DELETE FROM records")


def test_a_table_of_the_users_with_one_of_our_names_is_left_alone(database):
    with DatabaseLocation.parse(database).writer() as writer:
        writer.rows("CREATE TABLE accounts (name TEXT)")
        with pytest.raises(DatabaseRefused, match="`accounts` that Standpipe did not make"):
            schema.create(writer)
        assert writer.relations() == {"accounts"}


def test_a_later_format_is_refused(database):
    with DatabaseLocation.parse(database).writer() as writer:
        schema.create(writer)
        schema.set_meta(writer, "format", "2")
        with pytest.raises(DatabaseRefused, match="has format 2"):
            schema.create(writer)


@pytest.mark.parametrize("odd", ['"a\\b", {c}', "NULL", "", "two\nlines\x01 \\n", "é😀?%s", None])
def test_text_passes_through_a_batch_unchanged(database, odd):
    rows = [(odd, 2**62, True), ("plain", None, False)] * 11
    with DatabaseLocation.parse(database).writer() as writer:
        columns = {"a": "text", "b": "bigint", "c": "boolean"}
        assert writer.lookup("a, b, c", "batch", columns, rows) == list(map(list, rows))
