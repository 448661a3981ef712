"""What the queries check before they ask: their parameters, and that there is a database."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator

from streams.atproto.syntax import is_did, is_handle, is_nsid, is_record_key
from streams.database.queries.pool import QueryPool
from streams.gateway.context import Gateway
from streams.gateway.http.errors import HttpError


def checked(test: Callable[[str], object], kind: str) -> AfterValidator:
    def check(text: str) -> str:
        if not test(text):
            raise ValueError(f"{text[:80]!r} is not {kind}")
        return text

    return AfterValidator(check)


def is_account(text: str) -> bool:
    return is_did(text) or is_handle(text)


AtIdentifier = Annotated[str, checked(is_account, "a DID or a handle")]
Nsid = Annotated[str, checked(is_nsid, "an NSID, such as app.bsky.feed.post")]
RecordKey = Annotated[str, checked(is_record_key, "a record key")]
# Pydantic lets a lone surrogate through unless it has to look at the text.
SqlText = Annotated[
    str,
    checked(lambda text: "\0" not in text and _is_unicode(text), "text: it has NUL or bad UTF-8"),
]


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def database_of(gateway: Gateway) -> QueryPool:
    if gateway.database is None:
        raise HttpError(
            501,
            "This query needs a database: start Standpipe with --database, such as "
            "`--database app.db`. It fills from the topic.",
        )
    return gateway.database
