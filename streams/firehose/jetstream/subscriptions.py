"""The request that opens a Jetstream: which stream, with what filter, from which cursor."""

from typing import NamedTuple
from urllib.parse import urlencode

import orjson

from streams.atproto.errors import Invalid
from streams.atproto.jetstream import FIRST_TIME_CURSOR, Dictionary
from streams.firehose.jetstream.filters import server_filter
from streams.firehose.jetstream.position import position_of
from streams.firehose.sources import Dial
from streams.net.outcomes import Reply
from streams.net.urls import xrpc
from streams.runtime.api.step import Table

# Seconds that a cursor by time goes back: on the server whose time it is, and on any other.
_STEP_BACK, _LONG_STEP_BACK = 5, 60
# What proxies commonly allow. A longer filter is sent as a message, which only `/subscribe` takes.
_MAX_URL = 7000


class JetstreamDial(NamedTuple):
    """One attempt to follow a Jetstream. Every handler of that connection is given it."""

    dial: Dial
    url: str
    hello: str  # to be sent first, if not empty
    dictionary: Dictionary | None  # without one, permessage-deflate is offered
    filter_version: int
    by_did: bool

    @property
    def by_seq(self) -> bool:
        return self.dial.cursor is not None and self.dial.cursor < FIRST_TIME_CURSOR


def dictionary_url(host: str) -> str:
    return xrpc(host, "network.bsky.jetstream.getZstdDictionary")


def dictionary_in(reply: Reply) -> Dictionary | None:
    """Only a v2 server has one. Every server has `/subscribe`, so any other answer means that."""
    try:
        return Dictionary(reply.body) if reply.ok else None
    except Invalid:
        return None


def plan(table: Table, dial: Dial, dictionary: Dictionary | None) -> JetstreamDial:
    position, wanted = position_of(table), server_filter(table)
    same = position.host == dial.host
    cursor = None
    if same and position.seq and dictionary:
        cursor = position.seq
    elif position.microseconds:
        cursor = round((position.seconds - (_STEP_BACK if same else _LONG_STEP_BACK)) * 1e6)

    def url(path: str, **parameters: object) -> str:
        parameters |= {} if cursor is None else {"cursor": cursor}
        return f"{dial.host}{path}?{urlencode(parameters, doseq=True, safe=':*')}"

    options = {"wantedCollections": wanted.collections, "wantedDids": wanted.dids}
    target, hello = url("/subscribe", **options), ""
    if len(target) > _MAX_URL:
        target, dictionary = url("/subscribe", requireHello="true"), None
        hello = orjson.dumps({"type": "options_update", "payload": options}).decode()
    elif dictionary:
        path = "/xrpc/network.bsky.jetstream.subscribeEvents"
        target = url(path, **wanted._asdict(), zstdDictionary=dictionary.id)
    attempt = dial._replace(cursor=cursor)
    return JetstreamDial(
        attempt, target, hello, dictionary, position.filter_version, bool(wanted.dids)
    )
