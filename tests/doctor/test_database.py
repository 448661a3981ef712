from pydantic import SecretStr

from streams.broker.ports import free_port
from streams.database import schema
from streams.database.location import DatabaseLocation
from streams.doctor.database import check
from tests.support.postgres import database, postgres  # noqa: F401


def test_a_database_is_fit_before_and_after_its_tables_are_made_but_not_in_a_later_format(database):  # noqa: F811
    for _ in range(2):
        found = check(SecretStr(database))
        assert (found.severity, "will make" in found.message) == ("ok", True)
    with DatabaseLocation.parse(database).writer() as session:
        schema.create(session)
        assert "has Standpipe's tables" in check(SecretStr(database)).message
        schema.set_meta(session, "format", "99")
    found = check(SecretStr(database))
    assert (found.severity, found.remedy.startswith("Upgrade")) == ("failure", True)


def test_a_server_that_is_away_is_named_without_the_password():
    found = check(SecretStr(f"postgresql://app:hunter2@127.0.0.1:{free_port()}/app"))
    assert (found.severity, bool(found.remedy)) == ("failure", True)
    assert "hunter2" not in str(found)
