"""Made-up records in the proportions and shapes of the Bluesky network."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from random import Random
from typing import Any

from streams.simulator.data.cbor import Link, encode, from_json
from streams.simulator.data.identifiers import random_cid, random_did, tid, timestamp

POST = "app.bsky.feed.post"
LIKE = "app.bsky.feed.like"
REPOST = "app.bsky.feed.repost"
FOLLOW = "app.bsky.graph.follow"
BLOCK = "app.bsky.graph.block"

UNREADABLE = b"\xa1\x64text\x62\xc3\x28"
"""A map whose one value is not UTF-8."""

ODD_NUMBERS = {"ratio": 1.5, "count": 2**53 + 1, "debt": -(2**60)}
"""Numbers that strict clients refuse and real repos hold."""

Value = Mapping[str, Any] | bytes
"""A record in JSON form, or the very bytes of its block."""

_SHARES = {LIKE: 62, FOLLOW: 17, POST: 11, REPOST: 9, BLOCK: 1}
_COLLECTIONS = list(_SHARES)
_CUMULATIVE_SHARES = list(accumulate(_SHARES.values()))
# History has fixed dates, so a seed gives the same records whenever it is run.
_HISTORY_MICROSECONDS = (1_680_000_000_000_000, 1_700_000_000_000_000)
_RAW_CID_PREFIX = b"\x01\x55\x12\x20"
_SENTENCE = "the river ran high today and we saw a heron by the old mill café 水 🌊 so good"
_WORDS = _SENTENCE.split()


def encode_record(path: str, value: Value) -> bytes:
    """The block of a record; `$type` defaults to its collection."""
    if isinstance(value, bytes):
        return value
    return encode({"$type": path.partition("/")[0], **from_json(value)})


def random_collection(random: Random, collections: Sequence[str] | None = None) -> str:
    if collections:
        return random.choice(collections)
    return random.choices(_COLLECTIONS, cum_weights=_CUMULATIVE_SHARES)[0]


def random_record(random: Random, collection: str, now: float) -> bytes:
    record: dict[str, Any] = {"$type": collection, "createdAt": timestamp(now)}
    if collection in (LIKE, REPOST):
        record["subject"] = _reference(random)
    elif collection in (FOLLOW, BLOCK):
        record["subject"] = random_did(random)
    else:
        record["text"] = " ".join(random.choices(_WORDS, k=random.randint(6, 40)))
    if collection == POST:
        record["langs"] = ["en"]
        if random.random() < 0.4:
            record["reply"] = {"root": _reference(random), "parent": _reference(random)}
        if random.random() < 0.2:
            record["embed"] = {"$type": "app.bsky.embed.images", "images": [_image(random)]}
    return encode(record)


def random_history(
    random: Random, count: int, collections: Sequence[str] | None
) -> dict[str, bytes]:
    """`count` record blocks by path."""
    history: dict[str, bytes] = {}
    while len(history) < count:
        collection = random_collection(random, collections)
        moment = random.randrange(*_HISTORY_MICROSECONDS)
        history[f"{collection}/{tid(moment)}"] = random_record(random, collection, moment / 1e6)
    return history


def repo_sizes(random: Random, repos: int, records: int, *, skew: bool) -> list[int]:
    """Share out exactly `records`: evenly, or with a few large repos and many small ones."""
    weights = [random.lognormvariate(0, 1.5) if skew else 1.0 for _ in range(repos)]
    totals = list(accumulate(weights))
    ends = [round(records * total / totals[-1]) for total in totals]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def _reference(random: Random) -> dict[str, str]:
    key = tid(random.randrange(*_HISTORY_MICROSECONDS))
    return {"uri": f"at://{random_did(random)}/{POST}/{key}", "cid": random_cid(random)}


def _image(random: Random) -> dict[str, Any]:
    blob = {
        "$type": "blob",
        "ref": Link(_RAW_CID_PREFIX + random.randbytes(32)),
        "mimeType": "image/jpeg",
        "size": random.randint(20_000, 950_000),
    }
    return {"alt": "", "image": blob, "aspectRatio": {"width": 1600, "height": 1200}}
