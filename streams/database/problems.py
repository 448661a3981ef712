"""What can keep records from the database, in a user's words."""

import time

from streams.database.errors import DatabaseAway, DatabaseFailure, DatabaseLocked, DatabaseRefused
from streams.database.location import DatabaseLocation
from streams.logs import printable
from streams.runtime.errors import ConfigurationError
from streams.views.problems import Problem

_WAITS = "Events wait in the topic, and the database catches up by itself afterwards."


def of_failure(
    failure: DatabaseFailure, location: DatabaseLocation, since: float | None = None
) -> Problem:
    kind, remedy = "failing", f"Look at its room, its grants and any trigger of yours. {_WAITS}"
    match failure:
        case DatabaseAway():
            kind, remedy = "away", _WAITS
        case DatabaseLocked():
            kind, remedy = "locked", _WAITS
        case DatabaseRefused():
            kind, remedy = "refused", "Nothing is written to it until then."
    return _problem(kind, location, printable(str(failure)), remedy, since)


def of_kafka(error: Exception, location: DatabaseLocation) -> Problem:
    cause = str(error).rstrip(".") if isinstance(error, ConfigurationError) else repr(error)
    message = f"The writer of the database {location} cannot read Kafka: {cause}."
    remedy = "Check the broker, and that the login has what `standpipe topics acls` lists."
    return _problem("no-events", location, printable(message), remedy)


def no_writer(location: DatabaseLocation, since: float) -> Problem:
    message = f"No worker writes to the database {location}, or to all its partitions."
    remedy = "If this lasts, start `standpipe worker database`, or read its log."
    return _problem("no-writer", location, message, remedy, since)


def behind(location: DatabaseLocation, events: int, since: float) -> Problem:
    message = f"The database {location} is about {events:,} events behind the topic."
    remedy = "It is normal while it fills. If the figure grows, look at its disk and your indexes."
    return _problem("behind", location, message, remedy, since)


def refilling(location: DatabaseLocation, reason: str) -> Problem:
    message = f"The database {location} is reading the topic again from its start, since {reason}."
    remedy = "Wait: until it is done, some rows may be out of date."
    return _problem("refilling", location, printable(message), remedy)


def validating(location: DatabaseLocation) -> Problem:
    message = f"The database {location} is checking its records by lexicons that have changed."
    remedy = "Wait: until it is done, a typed view may have too many rows or too few."
    return _problem("validating", location, message, remedy)


def _problem(
    kind: str, location: DatabaseLocation, message: str, remedy: str, since: float | None = None
) -> Problem:
    return Problem(
        kind=f"database-{kind}",
        subject=location.name,
        since=since or time.time(),
        message=message,
        remedy=remedy,
    )
