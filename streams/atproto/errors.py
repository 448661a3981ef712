"""The one exception that bad input raises, and the names of its reasons."""

from enum import StrEnum


class Fault(StrEnum):
    """Why input was refused. The values appear in dead letters and as metric labels."""

    TOO_LARGE = "too-large"
    TOO_DEEP = "too-deep"
    BAD_CBOR = "bad-cbor"
    BAD_FRAME = "bad-frame"
    BAD_CAR = "bad-car"
    BAD_HASH = "bad-hash"
    BAD_CID = "bad-cid"
    BAD_COMMIT = "bad-commit"
    BAD_SIGNATURE = "bad-signature"
    BAD_KEY = "bad-key"
    BAD_TREE = "bad-tree"
    BAD_OPS = "bad-ops"
    BAD_INVERSION = "bad-inversion"
    INCOMPLETE = "incomplete"
    BAD_RECORD = "bad-record"
    BAD_DOCUMENT = "bad-document"
    BAD_ORIGIN = "bad-origin"
    FUTURE_REV = "future-rev"


class Invalid(Exception):
    """Input that breaks the protocol or a stated limit. `str()` of it is a plain sentence."""

    def __init__(self, fault: Fault, sentence: str) -> None:
        super().__init__(fault, sentence)  # both in `args`, so that it survives pickling
        self.fault = fault
        self.sentence = sentence

    def __str__(self) -> str:
        return self.sentence


def quoted(text: str | bytes) -> str:
    """Untrusted text as it may stand in a sentence: short, in quotes, with controls escaped."""
    if isinstance(text, bytes):
        text = text.decode("latin-1")
    return ascii(text if len(text) <= 100 else text[:100] + "...")
