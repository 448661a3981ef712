"""A backup is whole or is refused, and is never half written under its name."""

import os
import resource
import stat
from pathlib import Path

import pytest

from streams.move.backup import BackupReader, new_backup
from streams.move.errors import MoveFailed, MoveRefused
from streams.move.image import DeploymentManifest, GroupPlace
from streams.runtime.kafka.reader import Record

MANIFEST = DeploymentManifest(
    prefix="kept.",
    partitions={"firehose": 1, "hosts": 1, "identity": 1, "repos": 2},
    spans={"events": [(0, 9), (0, 1)], "frames": [(0, 0), (4, 5)]},
    groups={"app": GroupPlace(offsets=[8, 0], as_of=1.5)},
)
BATCHES = [
    (
        "events",
        [
            Record(0, 7, 1000, b"at://did:plc:a/b.c.d/e", b"{}", []),
            Record(0, 8, 1000, b"at://did:plc:a/b.c.d/e", None, [("rev", b"2"), ("bare", None)]),
        ],
    ),
    ("events", [Record(1, 0, 1001, b"did:plc:b", b"", [])]),
    ("frames", [Record(1, 4, 999, None, b"\xff\0", [("v", b"1")])]),
]
# Those, as the first release that made backups wrote them. It must never be made anew.
FORMAT_1 = Path(__file__).with_name("format-1.backup")


def quiet(*_):
    pass


async def write(path, batches=BATCHES):
    with new_backup(path, quiet) as writer:
        writer.begin(MANIFEST)
        for batch in batches:
            await writer.write(*batch)
            assert not path.exists()
        await writer.finish()
    return path.read_bytes()


async def content(path):
    reader = BackupReader(path, quiet)
    return reader.manifest, [batch async for batch in reader.batches()]


async def test_it_reads_back_as_written_and_only_its_owner_may(tmp_path):
    await write(path := tmp_path / "new folder" / "a.backup")

    assert await content(path) == await content(FORMAT_1) == (MANIFEST, BATCHES)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    whole, path = FORMAT_1.read_bytes(), tmp_path / "a.backup"
    first_block = whole.index(b"\n") + 1
    for at in range(first_block, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(MoveRefused, match=f"is cut short after {at} bytes"):
            BackupReader(path, quiet)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        with pytest.raises(MoveRefused, match=r"is damaged in the block at byte|is cut short"):
            BackupReader(path, quiet)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole: b"", "is not a backup"),
        (lambda whole: b"PK\3\4" + whole, "is not a backup"),
        (lambda whole: whole.replace(b"backup 1", b"backup 2"), "has format 2, and this release"),
        (lambda whole: whole + b"\n", "goes on past its end"),
        (lambda whole: whole[:19] + bytes(8), "has a block that this release cannot read"),
    ],
)
def test_another_file_is_refused_with_its_cause(tmp_path, change, cause):
    (path := tmp_path / "a.backup").write_bytes(change(FORMAT_1.read_bytes()))

    with pytest.raises(MoveRefused, match=cause):
        BackupReader(path, quiet)


@pytest.mark.parametrize(("name", "cause"), [("gone", "No such file"), ("", "Is a directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(MoveRefused, match=f"Cannot read the backup .*: {cause}"):
        BackupReader(tmp_path / name, quiet)


async def test_no_file_is_written_over_but_a_killed_move_s_draft(tmp_path):
    path = tmp_path / "a.backup"
    (tmp_path / "a.backup.unfinished").write_bytes(os.urandom(5000))
    whole = await write(path)

    with pytest.raises(MoveRefused, match="exists, and is never written over"):
        await write(path, [])
    assert path.read_bytes() == whole


async def test_a_second_writer_is_refused_and_leaves_the_first_alone(tmp_path):
    with new_backup(path := tmp_path / "a.backup", quiet) as writer:
        with pytest.raises(MoveRefused, match="Another move is writing"):
            await write(path)
        writer.begin(MANIFEST)
        await writer.finish()

    assert await content(path) == (MANIFEST, [])


async def test_a_disk_without_room_leaves_nothing(tmp_path):
    large = [("events", [Record(0, 0, 1, b"k", os.urandom(2 << 20), [])])]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(MoveFailed, match=r"Cannot write the backup .*: File too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        try:
            await write(tmp_path / "a.backup", large)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert list(tmp_path.iterdir()) == []
