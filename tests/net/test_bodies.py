import gzip
from random import Random

import pytest

from streams.net.bodies import BadBody, Body


def decoded(sent, random):
    body, pieces, at = Body("gzip", 1 << 24), [], 0
    while at < len(sent):
        size = random.choice([1, 3, 9, 500, 70_000])
        pieces += body.feed(sent[at : at + size])
        at += size
    body.finish()
    return b"".join(pieces)


@pytest.mark.parametrize("seed", range(40))
def test_gzip_members_decode_however_they_arrive_and_a_cut_one_is_refused(seed):
    random = Random(seed)
    members = [
        random.randbytes(random.choice([0, 1, 40, 3000])) * random.choice([1, 256])
        for _ in range(random.randint(1, 3))
    ]
    sent = b"".join(gzip.compress(member, 1) for member in members)
    assert decoded(sent, random) == b"".join(members)
    with pytest.raises(BadBody):
        decoded(sent[: -random.randint(1, 12)], random)
