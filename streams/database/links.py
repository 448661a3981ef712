"""Finding the links in a record, with their paths as Constellation writes them."""

import re
from typing import Any

# A scheme, and then no space or control character: "Note: this" is prose.
_uri = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*+:[^\x00-\x20\x7f]++").fullmatch
_web = re.compile(r"(?i)(https?|wss?|ftp)://([^/?#]*@)?([^/?#]+)([^?#]*)(.*)").fullmatch
_DEFAULT_PORTS = {"http": ":80", "https": ":443", "ws": ":80", "wss": ":443", "ftp": ":21"}
# Many links under one long key would otherwise take the square of a record's size.
MAX_PATH = 1024

FoundLinks = dict[tuple[str, str], None]  # path and target, each pair once and in order


def links_of(record: Any) -> FoundLinks:
    """Every string that is an AT URI, a DID or another URI, at a path of up to `MAX_PATH`."""
    found: FoundLinks = {}
    if type(record) is dict:
        _in_object(record, "", found)
    return found


def normal_target(text: str) -> str:
    """A target as it is stored. Only a web URI changes, as RFC 3986 normalizes it."""
    if text.startswith(("at://", "did:")) or not (web := _web(text)):
        return text
    scheme, login, host, path, rest = web.groups("")
    scheme = scheme.lower()
    host = host.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    return f"{scheme}://{login}{host}{_without_dots(path) if '/.' in path else path}{rest}"


def _in_object(value: dict[str, Any], prefix: str, found: FoundLinks) -> None:
    for key, child in value.items():
        kind = type(child)
        if kind is str:
            if ":" in child and _uri(child):
                _add(prefix + key, child, found)
        elif kind is dict:
            if len(prefix) < MAX_PATH:
                _in_object(child, f"{prefix}{key}.", found)
        elif kind is list:
            _in_array(child, prefix + key, found)


def _in_array(value: list[Any], path: str, found: FoundLinks) -> None:
    for child in value if len(path) < MAX_PATH else ():
        kind = type(child)
        if kind is str:
            if _uri(child):
                _add(path + "[]", child, found)
        elif kind is dict:
            name = child.get("$type")
            _in_object(child, f"{path}[{name if type(name) is str else ''}].", found)
        elif kind is list:
            _in_array(child, path + "[]", found)


def _add(path: str, target: str, found: FoundLinks) -> None:
    if len(path) <= MAX_PATH:
        found[path.replace("\0", "\ufffd"), normal_target(target)] = None


def _without_dots(path: str) -> str:
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
