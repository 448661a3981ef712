"""The formats that a lexicon may ask of a string."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import takewhile

from streams.atproto import syntax

_datetime = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,20})?(Z|(?!-00:00)[+-]\d\d:[0-5]\d)", re.ASCII
).fullmatch
_cid = re.compile(r"(?!Qm)[a-zA-Z0-9+=]{8,256}").fullmatch  # Qm begins the old version 0
_language = re.compile(r"([iIxX]|[a-z]{2,3})(-[a-zA-Z0-9]{1,8})*").fullmatch
_uri = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:[^\x00-\x20\x7f]+").fullmatch


def _is_datetime(text: str) -> bool:
    if not _datetime(text):
        return False
    year_zero = text.startswith("0000")  # which Python lacks; the calendar repeats in 400 years
    try:
        moment = datetime.fromisoformat("04" + text[2:] if year_zero else text)
    except ValueError:
        return False
    return not year_zero or moment >= datetime.fromisoformat("0400-01-01T00:00:00Z")


def _is_language(text: str) -> bool:
    """No variant and no extension may come twice. After `x`, anything goes."""
    if len(text) > 128 or not _language(text):
        return False
    subtags = list(takewhile(lambda each: each != "x", text.lower().split("-")))[1:]
    named = takewhile(lambda each: len(each) > 1, subtags)
    once = [each for each in named if len(each) > 4 or (len(each) == 4 and each[0].isdigit())]
    once += [each for each in subtags if len(each) == 1]
    return len(once) == len(set(once))


def _is_identifier(text: str) -> bool:
    return syntax.is_did(text) or syntax.is_handle(text)


def _is_at_uri(text: str) -> bool:
    parts = text.removeprefix("at://").split("/")
    tests = [FORMATS[name] for name in ("at-identifier", "nsid", "record-key")]
    fits = text.startswith("at://") and len(parts) <= len(tests)
    return fits and all(test(part) for test, part in zip(tests, parts, strict=False))


FORMATS: dict[str, Callable[[str], object]] = {
    "at-identifier": _is_identifier,
    "at-uri": _is_at_uri,
    "cid": _cid,
    "datetime": _is_datetime,
    "did": syntax.is_did,
    "handle": syntax.is_handle,
    "language": _is_language,
    "nsid": syntax.is_nsid,
    "record-key": syntax.is_record_key,
    "tid": syntax.is_tid,
    "uri": lambda text: len(text) <= 8192 and _uri(text),
}
