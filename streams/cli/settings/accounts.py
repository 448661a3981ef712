"""Accounts as people write them: DIDs and handles, in arguments and in files."""

import logging
from collections.abc import Iterable
from pathlib import Path

from streams.atproto.syntax import is_did, is_handle
from streams.cli.errors import UsageError

log = logging.getLogger(__name__)

MAX_LINE = 4096

# Apps wrap a handle in direction marks, which are copied with it; joined files keep their BOMs.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2066\u2069\ufeff"))


def account(text: str, place: str) -> str:
    """The DID or lower-case handle in `text`, which may begin with `@` or `at://`."""
    name = text.translate(_INVISIBLE).strip().removeprefix("at://").removeprefix("@").rstrip("/")
    if is_did(name):
        return name
    if is_handle(name):
        return name.lower()
    raise UsageError(
        f"{place} is wrong: {text.strip()[:80]!r} is neither a DID nor a handle, "
        "such as did:plc:abc123 or name.example.com."
    )


def named(texts: Iterable[str], file: Path | None, place: str) -> dict[str, str]:
    """Each account of `texts` and of `file`, once, with the place that names it."""
    found = {account(text, place): place for text in texts}
    return found | _in_file(file) if file else found


def _in_file(path: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                place = f"Line {number} of {path}"
                if len(line) > MAX_LINE:
                    raise UsageError(f"{place} is too long: write one DID or handle a line.")
                if (text := line.partition("#")[0]).translate(_INVISIBLE).strip():
                    found.setdefault(account(text, place), place)
    except OSError as error:
        raise UsageError(f"Cannot read the DIDs in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8, one DID a line.") from None
    if not found:
        log.warning("%s names no account", path)
    return found
