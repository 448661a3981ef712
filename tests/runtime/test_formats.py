"""What workers of different releases read from each other and from the changelog."""

import pytest

from streams.runtime.assignment import Claim, Share
from streams.runtime.owners import Announcement, Directory
from streams.runtime.replica import BARRIER, CHECKPOINT, Checkpointed
from streams.runtime.rows import encode_row

ANNOUNCED = b'{"v":1,"role":"repos","worker":"w","url":"http://127.0.0.1:1","partitions":4}'


@pytest.mark.parametrize(
    ("model", "sample"),
    [
        (Checkpointed, b'{"v":1,"lineage":"00ff","watermarks":{"frames":7}}'),
        (Claim, b'{"v":1,"epoch":2,"active":[0],"warm":[1],"stored":[2]}'),
        (Share, b'{"v":1,"epoch":3,"active":[0],"standby":[1],"awaited":[1]}'),
        (Announcement, ANNOUNCED),
    ],
)
def test_format_1_is_read_and_written_unchanged(model, sample):
    assert encode_row(model.model_validate_json(sample)) == sample


def test_the_changelogs_own_keys_are_unchanged():
    assert (CHECKPOINT, BARRIER) == (b"\0checkpoint", b"\0barrier")


def test_the_first_secret_stands_and_a_farewell_or_junk_removes_a_worker():
    directory = Directory()
    for key, value in [
        (b"secret/b", b"first"),
        (b"secret/a", b"second"),
        (b"repos/3", ANNOUNCED),
        (b"worker/repos/w", ANNOUNCED),
        (b"worker/repos/gone", ANNOUNCED),
        (b"worker/repos/gone", None),
        (b"worker/repos/junk", b"{"),
        (None, b"junk"),
    ]:
        directory.apply(key, value)
    assert directory.secret == "first"
    assert list(directory.workers) == [directory.owner("repos", 3).key]
