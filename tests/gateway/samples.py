"""Records of `events`, as `repos` writes them."""

import json
from types import SimpleNamespace

CID = "bafyreie5737gdxlw5i64vzichcalba3z2v5n6icifvx5xytvske7mr3hpm"
REV = "3kabcdefghi22"
NOTE = "com.example.note"
ALICE, BOB = "did:plc:" + "a" * 24, "did:plc:" + "b" * 24


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def change(did, rkey, *, live=False, action="create", text="hello"):
    body = {"live": live, "did": did, "rev": REV, "collection": NOTE, "rkey": str(rkey)}
    body["action"] = action
    if action != "delete":
        body |= {"record": {"$type": NOTE, "text": text}, "cid": CID}
    return f"at://{did}/{NOTE}/{rkey}".encode(), compact({"type": "record", "record": body})


def tombstone(did, rkey):
    return f"at://{did}/{NOTE}/{rkey}".encode(), None


TOMBSTONE_HEADERS = {"rev": REV.encode(), "live": b"true"}


def identity(did, handle="alice.example.com"):
    body = {"did": did, "handle": handle, "is_active": True, "status": "active"}
    return did.encode(), compact({"type": "identity", "identity": body})


def synced(did):
    return f"{did}#synced".encode(), compact({"type": "synced", "synced": {"did": did, "rev": REV}})


def stored(pairs, *, first=0, partition=0):
    """(key, value) pairs as a consumer gets them, at consecutive offsets."""
    return [
        SimpleNamespace(
            partition=partition,
            offset=offset,
            timestamp=1000 * offset,
            key=key,
            value=value,
            headers=() if value else tuple(TOMBSTONE_HEADERS.items()),
        )
        for offset, (key, value) in enumerate(pairs, first)
    ]
