from contextlib import suppress
from random import Random

import orjson
import pytest

from streams.atproto.errors import Fault, Invalid
from streams.atproto.jetstream import (
    MAX_EVENT_BYTES,
    Dictionary,
    JetstreamEvent,
    JetstreamNotice,
    read_event,
)
from streams.simulator.jetstream import dictionaries

DID, REV, TIME = "did:web:a.test", "3l3qo2vutsw2b", 1_780_000_000_000_001
COMMIT = {"rev": REV, "operation": "delete", "collection": "com.example.note", "rkey": "a1"}
SUBSCRIBE = {"did": DID, "time_us": TIME, "cursor": 7, "kind": "commit", "commit": COMMIT}
PAYLOAD = {"seq": 7, "did": DID, "time": "2026-05-28T20:26:40.000001Z", **COMMIT}


def xrpc(kind, payload):
    name = f"network.bsky.jetstream.subscribeEvents#{kind}"
    return {"$type": "message", "payload": {"$type": name, **payload}}


@pytest.mark.parametrize("message", [SUBSCRIBE, xrpc("commit", PAYLOAD)])
def test_both_streams_spell_the_same_event(message):
    expected = JetstreamEvent("commit", DID, 7, TIME, REV, "com.example.note/a1", deleted=True)
    assert read_event(orjson.dumps(message)) == expected


@pytest.mark.parametrize(
    ("message", "notice"),
    [
        ({"$type": "error", "error": "ConsumerTooSlow"}, ("error", "ConsumerTooSlow")),
        (xrpc("info", {"name": "OutdatedCursor"}), ("info", "OutdatedCursor")),
        (xrpc("later", {}), ("unknown",)),
    ],
)
def test_notices(message, notice):
    assert read_event(orjson.dumps(message)) == JetstreamNotice(*notice)


@pytest.mark.parametrize(
    "change",
    [
        {"did": "alice"},
        {"cursor": -1},
        {"cursor": 10**15},
        {"time_us": 5},
        {"time_us": 2**63},
        {"kind": ""},
        {"commit": None},
        {"commit": COMMIT | {"rkey": "a/b"}},
    ],
)
def test_a_malformed_field_is_refused(change):
    with pytest.raises(Invalid):
        read_event(orjson.dumps(SUBSCRIBE | change))


@pytest.mark.parametrize("opening", [b'{"payload":', b'{"record":'])
def test_endless_nesting_is_refused(opening):
    with pytest.raises(Invalid):
        read_event(opening * 500_000)


def test_damage_raises_nothing_but_invalid():
    random, dictionary = Random(1), Dictionary(dictionaries.dictionary(9))
    plain = orjson.dumps(xrpc("commit", PAYLOAD))
    packed = dictionaries.compressor(9)(plain)
    assert (dictionary.id, dictionary.unpack(packed)) == (9, plain)
    for _ in range(3000):
        damaged = bytearray(random.choice([plain, packed]))
        damaged[random.randrange(len(damaged))] = random.randrange(256)
        with suppress(Invalid):
            read_event(dictionary.unpack(bytes(damaged)))


def test_a_zstd_bomb_is_unpacked_no_further_than_the_limit():
    bomb = dictionaries.compressor(9)(bytes(8 * MAX_EVENT_BYTES))
    unpacked = Dictionary(dictionaries.dictionary(9)).unpack(bomb)
    assert len(unpacked) == MAX_EVENT_BYTES + 1
    with pytest.raises(Invalid) as refusal:
        read_event(unpacked)
    assert refusal.value.fault is Fault.TOO_LARGE


@pytest.mark.parametrize("content", [b"", b"<html>Welcome to Jetstream</html>"])
def test_a_page_is_not_a_dictionary(content):
    with pytest.raises(Invalid):
        Dictionary(content)
