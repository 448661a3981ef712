"""Jetstream's events: made from a frame, falsified, and spelt for each endpoint."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta
from typing import Any

from streams.simulator.data.car import read_car
from streams.simulator.data.cbor import decode, encode, from_json, record_json
from streams.simulator.data.identifiers import cid_of, cid_text

Event = dict[str, Any]
"""`did`, `kind`, and a member named for the kind, as on `/subscribe`."""

_SCHEMA = "network.bsky.jetstream.subscribeEvents"
_EPOCH = datetime.fromtimestamp(0, UTC)


def of_frame(frame: bytes) -> list[Event]:
    """One event for each operation or notice. What cannot be read is dropped silently."""
    try:
        header, middle = decode(frame)
        body, _ = decode(frame, middle)
    except ValueError:
        return []
    kind = header["t"].removeprefix("#")
    if kind == "sync":
        body["blocks"] = {"$bytes": b64encode(body["blocks"]).decode().rstrip("=")}
    if kind != "commit":
        return [{"did": body["did"], "kind": kind, kind: body}]
    blocks, events = dict(read_car(body["blocks"])[1]), []
    for operation in body["ops"]:
        record = None
        if cid := operation["cid"]:
            block = blocks.get(cid, b"")
            if cid_of(block) != cid or (record := record_json(block)) is None:
                continue
        event = commit(body["repo"], body["rev"], operation["action"], operation["path"])
        if cid:
            event["commit"] |= {"record": record, "cid": cid_text(cid)}
        events.append(event)
    return events


def commit(did: str, rev: str, operation: str, path: str) -> Event:
    collection, _, rkey = path.partition("/")
    fields = {"rev": rev, "operation": operation, "collection": collection, "rkey": rkey}
    return {"did": did, "kind": "commit", "commit": fields}


def falsified(event: Event) -> Event:
    """The event saying something untrue. A false record comes with its right CID."""
    kind = event["kind"]
    body = dict(event[kind])
    if kind == "commit":
        record = body.get("record", {"$type": body["collection"]}) | {"text": "never written"}
        body |= {"record": record, "cid": cid_text(cid_of(encode(from_json(record))))}
        if body["operation"] == "delete":
            body["operation"] = "update"
    elif kind == "identity":
        body["handle"] = "impostor.sim.test"
    elif kind == "account":
        body.pop("status", None)
        body |= {"active": False, "status": "deleted"} if body["active"] else {"active": True}
    return event | {kind: body}


def subscribe_form(event: Event, microseconds: int, seq: int | None) -> dict[str, Any]:
    kind = event["kind"]
    cursor = {} if seq is None else {"cursor": seq}
    return {"did": event["did"], "time_us": microseconds, **cursor, "kind": kind, kind: event[kind]}


def xrpc_form(event: Event, microseconds: int, seq: int) -> dict[str, Any]:
    kind = event["kind"]
    time = f"{_EPOCH + timedelta(microseconds=microseconds):%Y-%m-%dT%H:%M:%S.%f}Z"
    body = event[kind] if kind == "commit" else {kind: event[kind]}
    return xrpc_message(kind, {"seq": seq, "did": event["did"], "time": time} | body)


def xrpc_message(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {"$type": "message", "payload": {"$type": f"{_SCHEMA}#{kind}"} | fields}
