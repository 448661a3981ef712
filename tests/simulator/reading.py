"""Reads what the simulator and the reference PDS send, with a decoder that is neither's."""

import io
import json
from pathlib import Path

import cbor2

CAPTURES = Path(__file__).parents[1] / "captures" / "reference-pds"


def captured(name):
    return json.loads((CAPTURES / name).read_text(encoding="utf-8"))


def captured_frames():
    stream = io.BytesIO((CAPTURES / "frames.bin").read_bytes())
    while length := stream.read(4):
        yield stream.read(int.from_bytes(length))


def link(tag):
    return tag and tag.value[1:]


def read_frame(raw):
    """The type and the body."""
    decoder = cbor2.CBORDecoder(io.BytesIO(raw))
    return decoder.decode().get("t", "error"), decoder.decode()


def read_car(data):
    """The root, if it has one, and the blocks by CID."""
    stream, sections = io.BytesIO(data), []
    while stream.tell() < len(data):
        length = shift = 0
        while True:
            (byte,) = stream.read(1)
            length |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                break
        sections.append(stream.read(length))
    roots = cbor2.loads(sections[0])["roots"]
    return link(roots[0]) if roots else None, {
        section[:36]: section[36:] for section in sections[1:]
    }


def heard(subscription):
    return [read_frame(raw) for raw in subscription.read()]


def messages(subscription):
    return [json.loads(raw) for raw in subscription.read()]


def xrpc(host, method, **params):
    """A list is a repeated parameter."""
    pairs = [
        (name, value if isinstance(value, list) else [value]) for name, value in params.items()
    ]
    query = "&".join(f"{name}={value}" for name, values in pairs for value in values)
    return f"{host.url}/xrpc/com.atproto.{method}?{query}"


def outcome(answer):
    """The status, and the error's name if there is one."""
    return answer.status, answer.json()["error"] if answer.status != 200 else None
