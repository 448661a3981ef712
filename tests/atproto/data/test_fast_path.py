"""The patterns for usual input agree with the general code, on it and on all its near misses."""

from random import Random

import pytest

from streams.atproto import frames
from streams.atproto.data import records
from streams.atproto.data.fast_path import usual_json
from streams.atproto.errors import Invalid
from streams.atproto.repo.nodes import encode_node, relink
from streams.simulator.data.records import FOLLOW, LIKE, REPOST, random_record
from streams.simulator.network import Network
from tests.atproto.building import store

pytestmark = pytest.mark.usefixtures("python_core")


def near_misses(data, places):
    yield data
    yield data + b"\x00"
    for at in places:
        yield data[:at] + data[at + 1 :]
        yield data[:at] + b"a" + data[at:]
        for byte in (*b'\x00\x7f\xff"\\', data[at] ^ 1, data[at] ^ 2):
            yield data[:at] + bytes([byte]) + data[at + 1 :]


def outcome(read, data):
    try:
        return read(data)
    except Invalid as error:
        return error.fault


@pytest.mark.parametrize("collection", [LIKE, REPOST, FOLLOW])
def test_a_usual_record_reads_as_the_decoder_reads_it(collection, monkeypatch):
    block = random_record(Random(1), collection, 1.7e9)
    assert usual_json(block)
    blocks = list(near_misses(block, range(len(block))))
    quick = [outcome(records.record_json, each) for each in blocks]
    monkeypatch.setattr(records, "usual_json", lambda _: None)
    assert quick == [outcome(records.record_json, each) for each in blocks]


@pytest.mark.parametrize("read", [frames.decode_frame, frames.peek])
def test_a_usual_frame_reads_as_the_decoder_reads_it(read, monkeypatch):
    network = Network()
    (did,) = network.populate(1, 5)
    path = network.create(did, LIKE)
    network.update(did, path)
    network.delete(did, path)
    raws = []
    for entry, seq in zip(network.relay.log.entries, (200, 70_000, 2**53 - 1), strict=True):
        raw = entry.frame.numbered(seq)
        assert frames._usual_commit(raw)
        raws += near_misses(raw, [*range(360), *range(len(raw) - 130, len(raw))])
        raws.append(entry.frame.numbered(2**53))
    quick = [outcome(read, raw) for raw in raws]
    monkeypatch.setattr(frames, "commit_start", lambda _: None)
    assert quick == [outcome(read, raw) for raw in raws]


def test_a_link_is_not_replaced_in_place_if_a_value_has_the_same_bytes():
    old, new, value = (store({}, {"n": number}) for number in range(3))
    keys = [b"a/b"]
    block = encode_node(keys, [value], [old, None])
    assert relink(block, [old, None], [new, None]) == encode_node(keys, [value], [new, None])
    assert relink(encode_node(keys, [old], [old, None]), [old, None], [new, None]) is None
