"""Reading the JSON that hosts answer with. Nothing in it is trusted."""

from typing import Any, NamedTuple

import orjson

from streams.atproto.errors import Invalid
from streams.atproto.origins import origin
from streams.atproto.syntax import is_did, is_tid

MAX_ENTRIES = 10_000
MAX_CURSOR = 4096
_MAX_CID = 128


class Unparsable(Exception):
    """`str()` of it says what is wrong with the answer."""


class ListingEntry(NamedTuple):
    did: str
    rev: str
    head: str
    active: bool


def json_object(body: bytes) -> dict[str, Any]:
    try:
        value = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise Unparsable("the answer is not JSON") from None
    if not isinstance(value, dict):
        raise Unparsable("the answer is not a JSON object")
    return value


def read_page(body: bytes, field: str) -> tuple[list[object], str]:
    """The entries under `field`, and the cursor or the empty string."""
    page = json_object(body)
    entries, cursor = page.get(field), page.get("cursor")
    if not isinstance(entries, list):
        raise Unparsable(f"the page has no list of {field}")
    if len(entries) > MAX_ENTRIES:
        raise Unparsable(f"the page has over {MAX_ENTRIES:,} entries")
    if not isinstance(cursor, str | None) or len(cursor or "") > MAX_CURSOR:
        raise Unparsable(f"the cursor is not text of up to {MAX_CURSOR:,} characters")
    return entries, cursor or ""


def repo_entry(entry: object) -> ListingEntry | None:
    """None for an entry with no DID. A bad rev or head is only left out: the repo still counts."""
    if not isinstance(entry, dict) or not is_did(entry.get("did")):
        return None
    rev, head = entry.get("rev", ""), entry.get("head", "")
    return ListingEntry(
        entry["did"],
        rev if is_tid(rev) else "",
        head if is_cid_text(head) else "",
        entry.get("active") is not False,
    )


def host_entry(entry: object, source: str) -> tuple[str, object] | None:
    """A host's origin, and its status at the relay. A bare name takes `source`'s scheme."""
    if not isinstance(entry, dict) or not isinstance(name := entry.get("hostname"), str):
        return None
    try:
        host = origin(name if "://" in name else f"{source.partition(':')[0]}://{name}")
    except Invalid:
        return None
    return host, entry.get("status")


def is_cid_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_CID and value.isascii() and value.isalnum()
