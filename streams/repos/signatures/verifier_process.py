"""The program that checks signatures: batches in, and a byte for each signature out.

It ends as soon as its input does, so it cannot outlive a worker that was killed.
"""

import os
import sys
from collections.abc import Sequence

from msgspec import msgpack

from streams.atproto.errors import Invalid
from streams.atproto.signatures import public_key

Claim = tuple[str, bytes, bytes]  # a multikey, a message and a signature

_LENGTH_BYTES = 4
_ANSWERS_AT_ONCE = 16


def encode(claims: Sequence[Claim]) -> bytes:
    body = msgpack.encode(claims)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def _holds(claim: Claim) -> bool:
    try:
        return public_key(claim[0]).verifies(claim[1], claim[2])
    except Invalid:
        return False


def main() -> None:
    requests = sys.stdin.buffer
    try:
        while length := int.from_bytes(requests.read(_LENGTH_BYTES)):
            if len(body := requests.read(length)) < length:
                return
            claims = msgpack.decode(body, type=list[Claim])
            for start in range(0, len(claims), _ANSWERS_AT_ONCE):
                some = claims[start : start + _ANSWERS_AT_ONCE]
                os.write(sys.stdout.fileno(), bytes(map(_holds, some)))
    except ConnectionError:
        return


if __name__ == "__main__":
    main()
