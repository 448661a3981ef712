import pytest

from streams.atproto.errors import Fault
from streams.atproto.frames import AccountFrame, FrameHeader, decode_frame, frame_seconds, peek
from streams.atproto.limits import MAX_FRAME_BYTES
from tests.atproto.building import DID, commit_between, encode, frame, notes, refused

pytestmark = pytest.mark.usefixtures("either_core")

ACCOUNT = {"did": DID, "seq": 3, "time": "then", "active": False, "status": "new-kind"}


@pytest.mark.parametrize(
    ("header", "body", "envelope"),
    [
        ({"op": -1}, {"error": "FutureCursor"}, ("error", None, None, None, "FutureCursor")),
        ({"op": 1, "t": "#info"}, {"name": "Outdated"}, ("#info", None, None, None, "Outdated")),
        ({"op": 1, "t": "#handle"}, ACCOUNT, ("#handle", None, 3, "then", None)),
        ({"op": 1, "t": "error"}, {"seq": "x"}, ("unknown", None, None, None, None)),
        ({"op": 2, "t": "#commit"}, {}, ("unknown", None, None, None, None)),
    ],
)
def test_other_frames_are_named_and_not_decoded(header, body, envelope):
    raw = encode(header) + encode(body)
    assert peek(raw) == FrameHeader(*envelope)
    assert decode_frame(raw) is None


def test_unknown_fields_and_statuses_pass():
    raw = frame("#account", ACCOUNT | {"extra": [1.5]})
    assert decode_frame(raw) == AccountFrame(DID, 3, "then", False, "new-kind")


@pytest.mark.parametrize("read", [peek, decode_frame])
@pytest.mark.parametrize(
    "change", [{"seq": 0}, {"seq": 2**53}, {"seq": True}, {"did": DID + "\n"}, {"did": None}]
)
def test_did_and_seq_are_checked(read, change):
    with refused(Fault.BAD_FRAME):
        read(frame("#account", ACCOUNT | change))


@pytest.mark.parametrize("field", ["rev", "since", "commit", "prevData", "blocks", "ops"])
@pytest.mark.parametrize("value", [5, "text", [5]])
def test_a_malformed_field_is_named(field, value):
    with refused(Fault.BAD_FRAME) as caught:
        decode_frame(frame("#commit", commit_between({}, notes(1)) | {field: value}))
    assert field in str(caught.value)


def test_stray_bytes_after_the_body_are_refused():
    with refused(Fault.BAD_CBOR):
        decode_frame(frame("#account", ACCOUNT) + b"\x00")


@pytest.mark.parametrize("read", [peek, decode_frame])
def test_hostile_frames_are_refused(read):
    header = encode({"op": 1, "t": "#commit"})
    for body, fault in [
        (bytes(MAX_FRAME_BYTES), Fault.TOO_LARGE),
        (b"\x9a\x00\x40\x00\x00" + b"\xa0" * 2**22, Fault.TOO_LARGE),
        (b"\x81" * 50_000, Fault.TOO_DEEP),
        (b"\x80", Fault.BAD_FRAME),
        (b"", Fault.BAD_CBOR),
    ]:
        with refused(fault):
            read(header + body)


def test_frame_times():
    assert frame_seconds("1970-01-01T00:01:00.500Z") == 60.5
    assert frame_seconds("1970-01-01T01:00:00.000000000+01:00") == 0
    assert frame_seconds("0001-01-01T00:00:00+23:00") < 0
    assert [frame_seconds(text) for text in ("", "soon", "2026-01-01T00:00:00")] == [None] * 3
