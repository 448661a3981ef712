import sys

import pytest

from streams.database.errors import DatabaseAway, DatabaseRefused
from streams.database.location import DatabaseLocation
from streams.runtime.errors import ConfigurationError
from tests.support.postgres import PASSWORD


def test_a_location_shows_no_login(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(DatabaseLocation.parse(" app.db\n")) == str(tmp_path / "app.db")
    location = DatabaseLocation.parse("postgres://me:secret@db.test:5433/app?password=secret")
    assert str(location) == "postgresql://db.test:5433/app"
    assert "secret" not in repr(location)


@pytest.mark.parametrize(
    "text",
    [
        "mysql://me:secret@db.test/app",
        "postgresql://me:a@secret@db.test/app",
        "postgresql://me:secret/a@db.test/app",
        "postgresql://me:%zsecret@db.test/app",
        "host=db.test password=secret",
        ":memory:",
    ],
)
def test_what_is_neither_a_file_nor_a_url_is_refused_without_being_quoted(text):
    with pytest.raises(ConfigurationError, match="postgresql://USER") as refusal:
        DatabaseLocation.parse(text)
    assert "secret" not in str(refusal.value)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "streams.database.engines.postgres", raising=False)
    with pytest.raises(ConfigurationError, match=r"pip install '\.\[postgres\]'"):
        DatabaseLocation.parse("postgresql://db.test/app")


def test_a_file_that_is_not_sqlites_is_left_as_it_is(tmp_path):
    (file := tmp_path / "notes?#%.txt").write_text("my notes\n" * 100)
    with pytest.raises(DatabaseRefused, match="is not SQLite's"):
        DatabaseLocation.parse(str(file)).writer()
    assert file.read_text() == "my notes\n" * 100


def test_a_file_that_is_deleted_is_not_written_on(tmp_path):
    with DatabaseLocation.parse(str(tmp_path / "app.db")).writer() as session:
        (tmp_path / "app.db").unlink()
        with pytest.raises(DatabaseAway, match="is gone"):
            session.rows("SELECT 1")


@pytest.mark.slow
def test_a_wrong_password_and_a_narrow_encoding_are_named(postgres):
    with pytest.raises(DatabaseAway, match="password authentication failed"):
        DatabaseLocation.parse(postgres.url().replace(PASSWORD, "wrong")).writer()
    narrow = postgres.create_database("ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(DatabaseRefused, match="encoding LATIN1"):
        DatabaseLocation.parse(narrow).writer()
