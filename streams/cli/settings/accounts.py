"""Accounts as people write them: DIDs and handles, in arguments and in files."""

import logging
from collections.abc import Iterable
from pathlib import Path

from streams.atproto import addresses
from streams.atproto.syntax import is_did, is_handle
from streams.cli.errors import UsageError

log = logging.getLogger(__name__)

MAX_LINE = 4096


def account(text: str, place: str) -> str:
    """The DID or lower-case handle in `text`: bare, after `@`, or in an AT URI or a web address."""
    name = addresses.subject(text)
    name = name[len("at://") :].partition("/")[0] if name.startswith("at://") else name
    name = name.removeprefix("@").rstrip("/")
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
                if text := addresses.visible(line.partition("#")[0]):
                    found.setdefault(account(text, place), place)
    except OSError as error:
        raise UsageError(f"Cannot read the DIDs in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8, one DID a line.") from None
    if not found:
        log.warning("%s names no account", path)
    return found
