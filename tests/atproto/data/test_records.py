import json

import cbor2
import pytest

from streams.atproto.data.records import UNSAFE_NUMBER_MARK, record_json
from streams.atproto.errors import Fault
from streams.atproto.limits import MAX_ITEMS, MAX_NESTING, MAX_RECORD_BYTES
from tests.atproto.building import encode, link, refused

pytestmark = pytest.mark.usefixtures("either_core")

RAW = b"\x01\x55\x12\x20" + bytes(32)
BLOB = {"$type": "blob", "ref": link(RAW), "mimeType": "image/png", "size": 1}


def holding(hexadecimal):
    return b"\xa1\x61a" + bytes.fromhex(hexadecimal)


def test_links_and_bytes_stay_apart():
    assert record_json(encode({"a": link(RAW), "b": RAW})) == (
        b'{"a":{"$link":"bafkreiaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},'
        b'"b":{"$bytes":"AVUSIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"}}'
    )
    assert record_json(encode({"b": b"\xfb"})) == b'{"b":{"$bytes":"+w"}}'


@pytest.mark.parametrize(
    "record",
    [
        {},
        {"a": [2**53 - 1, 1 - 2**53, 0xFB, 0xD82A]},
        {"text": "$link, $bytes, $type and __proto__ cost $5", "$other": 1},
        {"$type": "blobby"},
        {"image": {"cid": "bafy", "mimeType": "image/png"}},
    ],
)
def test_what_only_looks_suspicious_passes(record):
    assert json.loads(record_json(encode(record))) == record
    assert record_json(encode(record)).endswith(b"}")


@pytest.mark.parametrize(
    "number", [1.0, 0.1, -0.0, 5e-324, 1e22, 1.7976931348623157e308, 2**53, 2**64 - 1, -(2**64)]
)
@pytest.mark.parametrize("canonical", [True, False], ids=["shortest", "wide"])
def test_a_number_outside_the_data_model_is_kept_exactly_and_marked(number, canonical):
    text = record_json(cbor2.dumps({"a": [number]}, canonical=canonical))
    assert repr(json.loads(text)["a"][0]) == repr(number)
    assert text.endswith(b"}" + UNSAFE_NUMBER_MARK)


def test_unsorted_keys_and_padded_lengths_pass():
    assert record_json(b"\xa2\x61b\x18\x01\x78\x01a\x02") == b'{"b":1,"a":2}'


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        float("inf"),
        float("-inf"),
        cbor2.undefined,
        cbor2.CBORSimpleValue(16),
        {b"key": 1},
        {"$link": "bafkreiaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},
        {"$bytes": "AA"},
        {"__proto__": {}},
        {"$type": ""},
        {"$type": ["a"]},
        link(RAW + b"x"),
        link(RAW[2:]),
        BLOB | {"size": -1},
        BLOB | {"size": True},
        BLOB | {"mimeType": "png"},
        BLOB | {"ref": link(b"\x01\x71" + RAW[2:])},
        BLOB | {"alt": ""},
        {"$type": "blob"},
    ],
    ids=repr,
)
def test_what_a_consumer_would_refuse_or_misread_is_refused(value):
    with refused(Fault.BAD_RECORD):
        record_json(encode({"a": [value]}))


@pytest.mark.parametrize("block", [encode([1]), encode(link(RAW)), b"\xa1\x65$type\x78\x00"])
def test_a_non_map_and_a_padded_empty_type_are_refused(block):
    with refused(Fault.BAD_RECORD):
        record_json(block)


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(b"", id="empty"),
        pytest.param(holding("0101"), id="trailing"),
        pytest.param(holding("61ff"), id="utf-8"),
        pytest.param(holding("63eda080"), id="surrogate"),
        pytest.param(holding("a2616101616102"), id="repeated-key"),
        pytest.param(holding("a10101"), id="integer-key"),
        pytest.param(holding("9f01ff"), id="indefinite"),
        pytest.param(holding("c24101"), id="bignum"),
        pytest.param(holding("c101"), id="date"),
        pytest.param(holding("d81c81d81d00"), id="cycle"),
        pytest.param(holding("d9d9f701"), id="self-described"),
        pytest.param(holding("d82a01"), id="link-to-integer"),
        pytest.param(holding("9bffffffffffffffff"), id="giant-array"),
        pytest.param(holding("5b0000ffffffffffff"), id="giant-bytes"),
    ],
)
def test_broken_cbor_is_refused(block):
    with refused(Fault.BAD_CBOR):
        record_json(block)


def test_nesting_is_limited():
    assert record_json(holding("81" * (MAX_NESTING - 1) + "01"))
    for depth in MAX_NESTING, 100_000:
        with refused(Fault.TOO_DEEP):
            record_json(holding("81" * depth + "01"))


def test_size_is_limited_as_cbor_as_json_and_in_values():
    assert record_json(encode({"a": "x" * (MAX_RECORD_BYTES - 8)}))
    for value in "x" * (MAX_RECORD_BYTES - 7), "\0" * 400_000, [{}] * MAX_ITEMS:
        with refused(Fault.TOO_LARGE):
            record_json(encode({"a": value}))
