"""Accounts and records as people paste them: from an app's address bar, or its share button."""

import re
from urllib.parse import unquote

from streams.atproto.syntax import is_did, is_handle

# Apps wrap a handle in direction marks, which are copied with it; joined files keep their BOMs.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2066\u2069\ufeff"))
# The pages of Bluesky's app, which the apps made from it share.
_COLLECTIONS = {
    "post": "app.bsky.feed.post",
    "feed": "app.bsky.feed.generator",
    "lists": "app.bsky.graph.list",
}
_STARTER_PACK = "app.bsky.graph.starterpack"
_web_address = re.compile(r"(?:https?://)?[a-z0-9.-]+(?::[0-9]+)?/+([^?#]*)", re.IGNORECASE).match


def visible(text: str) -> str:
    """`text` without the spaces around it and the marks that nobody sees."""
    return text.translate(_INVISIBLE).strip()


def subject(text: str) -> str:
    """The DID, handle or AT URI that a web address shows. Nothing is fetched.

    Any other text comes back as it is, trimmed, for the caller to check.
    """
    text = visible(text)
    if not (match := _web_address(text)):
        return text
    match [part for part in match[1].split("/") if part]:
        case ["profile", account, page, rkey, *_] if page in _COLLECTIONS:
            path = [_COLLECTIONS[page], rkey]
        case ["profile", account, *_]:
            path = []
        case ["starter-pack" | "start", account, rkey]:
            path = [_STARTER_PACK, rkey]
        case ["at:" | "at", account, *path]:  # a browser of repos
            pass
        case _:
            return text
    # A did:web has escapes of its own.
    account = account if is_did(account) else unquote(account).removeprefix("@")
    if not (is_did(account) or is_handle(account)):
        return text
    return "/".join([f"at://{account}", *map(unquote, path)]) if path else account
