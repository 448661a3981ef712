"""Events of a backfill with about the network's mix of records, made up without signing any."""

import base64
import hashlib
import random
from collections.abc import Iterator

import orjson

RECORDS_A_REPO = 500
_ACCOUNTS, _POSTS = 1_000_000, 5_000_000  # that can be linked to
_TID = "234567abcdefghijklmnopqrstuvwxyz"
_SHARES = {"feed.like": 0.65, "feed.post": 0.13, "feed.repost": 0.10, "graph.follow": 0.12}

Message = tuple[str, bytes, bytes]  # DID, key and value


def backfill(records: int) -> Iterator[Message]:
    rng = random.Random(1)
    for number in range(-(-records // RECORDS_A_REPO)):
        did = did_of(number)
        account = {"did": did, "handle": f"u{number}.test", "is_active": True, "status": "active"}
        yield did, did.encode(), orjson.dumps({"type": "identity", "identity": account})
        count = min(RECORDS_A_REPO, records - number * RECORDS_A_REPO)
        kinds = rng.choices(list(_SHARES), list(_SHARES.values()), k=count)
        for kind, rkey in sorted((kind, _tid(rng.getrandbits(55))) for kind in kinds):
            yield event(rng, did, kind, rkey)


def event(rng: random.Random, did: str, kind: str, rkey: str) -> Message:
    collection = f"app.bsky.{kind}"
    value: dict[str, object] = {"$type": collection, "createdAt": "2025-01-01T00:00:00.000Z"}
    if kind == "graph.follow":
        value["subject"] = did_of(_skewed(rng, _ACCOUNTS))
    elif kind == "feed.post":
        value["text"] = rng.randbytes(60).hex(" ", 3)
        if rng.random() < 0.45:
            value["reply"] = {"root": _post(rng), "parent": _post(rng)}
    else:
        value["subject"] = _post(rng)
        if rng.random() < 0.1:
            value["via"] = _post(rng)
    uri = f"at://{did}/{collection}/{rkey}"
    body = {"live": False, "did": did, "rev": _tid(2**55), "collection": collection, "rkey": rkey}
    body |= {"action": "create", "uri": uri, "record": value, "cid": _cid(rng.getrandbits(64))}
    return did, uri.encode(), orjson.dumps({"type": "record", "record": body})


def did_of(number: int) -> str:
    return "did:plc:" + _digest(number)[:24]


def _skewed(rng: random.Random, among: int) -> int:
    """Zipf's law: as many links go to the first ten as to the next ninety."""
    return int(among ** rng.random())


def _post(rng: random.Random) -> dict[str, str]:
    number = _skewed(rng, _POSTS)
    uri = f"at://{did_of(number % _ACCOUNTS)}/app.bsky.feed.post/{_tid(number)}"
    return {"uri": uri, "cid": _cid(number)}


def _digest(number: int) -> str:
    return base64.b32encode(hashlib.sha256(b"%d" % number).digest()).decode().lower()[:52]


def _cid(number: int) -> str:
    return "bafyrei" + _digest(number)


def _tid(number: int) -> str:
    return "3" + "".join(_TID[number >> shift & 31] for shift in range(55, -1, -5))
