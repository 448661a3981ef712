"""The check of `--database`, through a session that can change nothing."""

from pathlib import Path

from pydantic import SecretStr

from streams.database import schema
from streams.database.engines.session import SqlSession
from streams.database.location import DatabaseLocation
from streams.doctor.findings import Diagnosis, failure, from_sentence, ok
from streams.doctor.machine import can_write_in
from streams.runtime.errors import ConfigurationError

_NAME = "database"
_MAY_CREATE = (
    "SELECT NOT pg_is_in_recovery() "
    "AND coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)"
)


def check(setting: SecretStr) -> Diagnosis:
    """It blocks."""
    try:
        location = DatabaseLocation.parse(setting)
        if location.url is None:
            file = Path(location.name)
            if not can_write_in(file.parent):
                return failure(_NAME, f"Cannot write in {file.parent}.", "Give another --database.")
            if not file.exists():
                return ok(_NAME, f"A start will make {file}.")
        with location.reader() as session:
            return _contents(session)
    except ConfigurationError as error:
        return from_sentence(_NAME, "failure", error, "Check --database, and that its server runs.")


def _contents(session: SqlSession) -> Diagnosis:
    present = session.relations()
    if session.dialect == "postgres" and not session.rows(_MAY_CREATE)[0][0]:
        return failure(
            _NAME,
            f"This login may not make tables in {session.name}.",
            "Name the primary server, and grant the login CREATE on its schema.",
        )
    if "standpipe_meta" in present:
        schema.check(session)
        return ok(_NAME, f"{session.name} has Standpipe's tables.")
    if taken := sorted(present & schema.OUR_RELATIONS):
        return failure(
            _NAME,
            f"{session.name} has a table or view `{taken[0]}` that Standpipe did not make.",
            "Rename it, or name another database.",
        )
    return ok(_NAME, f"A start will make the tables in {session.name}.")
