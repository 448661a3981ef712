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
    """The root, and the blocks by CID."""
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
    root = link(cbor2.loads(sections[0])["roots"][0])
    return root, {section[:36]: section[36:] for section in sections[1:]}


def heard(subscription):
    return [read_frame(raw) for raw in subscription.read()]


def xrpc(host, method, **params):
    query = "&".join(f"{name}={value}" for name, value in params.items())
    return f"{host.url}/xrpc/com.atproto.{method}?{query}"
