import mmap
import random

import coincurve
import pytest

from streams.atproto.data import car as car_module
from streams.atproto.errors import Fault
from streams.atproto.repo import exports
from streams.atproto.repo.exports import open_export
from tests.atproto.building import (
    DID,
    KEY,
    NOTES,
    Tree,
    car,
    encode,
    export_of,
    exported,
    link,
    notes,
    refused,
    repo,
    sign,
    signed_car,
    store,
    varint,
)

pytestmark = pytest.mark.usefixtures("either_core")


@pytest.fixture(autouse=True, params=["small", "large"])
def _either_index(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(exports, "IN_MEMORY_BYTES", 0)


def test_blocks_may_be_shuffled_repeated_or_unreferenced():
    tree, blocks = repo(notes(50))
    blocks |= tree.nodes
    store(blocks, b"not even CBOR")
    root = sign(blocks, tree.root)
    pairs = [*blocks.items()] * 3
    random.Random(1).shuffle(pairs)
    assert {path: cid for path, cid, _ in exported(car(root, pairs))} == tree.values


def test_further_roots_mean_nothing():
    data = export_of(notes(3))
    header = encode({"version": 1, "roots": [link(data[14:50]), link(store({}, b""))]})
    assert exported(varint(len(header)) + header + data[59:]) == exported(data)


@pytest.mark.parametrize("access", [mmap.ACCESS_READ, mmap.ACCESS_COPY])
def test_a_mapped_file_reads_like_bytes_and_can_be_closed(tmp_path, access):
    data = export_of(notes(400))
    private = access == mmap.ACCESS_COPY  # then the content is in memory only
    (tmp_path / "car").write_bytes(bytes(len(data)) if private else data)
    with (tmp_path / "car").open("rb") as file, mmap.mmap(file.fileno(), 0, access=access) as view:
        if private:
            view[:] = data
        export = open_export(view, DID, KEY)
        assert list(export.records()) == exported(data)


def test_any_missing_block_is_noticed():
    tree, blocks = repo(notes(20))
    blocks |= tree.nodes
    root = sign(blocks, tree.root)
    for missing in blocks:
        with refused(Fault.INCOMPLETE):
            exported(car(root, {cid: block for cid, block in blocks.items() if cid != missing}))


def test_any_cut_is_incomplete():
    data = export_of(notes(3))
    for length in range(len(data)):
        with refused(Fault.INCOMPLETE):
            exported(data[:length])


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"secret": coincurve.PrivateKey(b"\x02" * 32)}, Fault.BAD_SIGNATURE),
        ({"did": "did:plc:other"}, Fault.BAD_COMMIT),
        ({"version": 2}, Fault.BAD_COMMIT),
        ({"rev": "yesterday"}, Fault.BAD_COMMIT),
    ],
)
def test_the_commit_is_checked(fields, fault):
    with refused(fault):
        open_export(export_of(notes(1), **fields), DID, KEY)


@pytest.mark.parametrize(
    ("tail", "fault"),
    [
        (b"\x25" + store({}, b"a") + b"b", Fault.BAD_HASH),
        (b"\x25\x01\x71\x13\x20" + bytes(33), Fault.BAD_CAR),
        (b"\x00" + store({}, b""), Fault.BAD_CAR),
        (b"\xff" * 100_000, Fault.TOO_LARGE),
    ],
    ids=["hash", "other-hash", "zero-length", "endless-length"],
)
def test_even_an_unreferenced_block_must_be_sound(tail, fault):
    with refused(fault):
        exported(export_of(notes(1)) + tail)


def test_a_web_page_is_no_car():
    with refused(Fault.BAD_CAR):
        exported(b"<html>" + b" " * 100)


def test_keys_that_are_no_record_paths_are_skipped_and_listed():
    bad = ["a", f"{NOTES}/..", f"{NOTES}/0001 ", f"{NOTES}/0001/x"]
    export = open_export(export_of(notes(3) | {path: {} for path in bad}), DID, KEY)
    assert [path for path, _, _ in export.records()] == list(notes(3))
    assert (export.bad_paths, export.bad_path_count) == (bad, 4)


def test_an_unreadable_record_is_left_to_the_caller():
    assert exported(export_of({f"{NOTES}/a": b"\xff"}))[0][2] == b"\xff"


def test_runs_hold_the_wanted_records_as_json_and_end_with_their_collection(monkeypatch):
    monkeypatch.setattr(exports, "RUN_BYTES", 56)
    others = {"com.example.a/1": {}, "com.example.a/2": {}, "com.example.z/1": b"\x01"}
    data = export_of(notes(3) | others)
    runs = list(open_export(data, DID, KEY).json_runs(lambda name: name != "com.example.a"))
    assert [(run.collection, run.records, run.size) for run in runs] == [
        ("com.example.a", [], 0),
        (NOTES, [b'{"n":0}', b'{"n":1}'], 56),
        (NOTES, [b'{"n":2}'], 28),
        ("com.example.z", [None], 15),
    ]
    pairs = [pair for run in runs for pair in zip(run.paths, run.cids, strict=True)]
    assert pairs == [(path, cid) for path, cid, _ in exported(data)[2:]]
    faults = [(path, error.fault) for run in runs for path, error in run.faults]
    assert faults == [("com.example.z/1", Fault.BAD_RECORD)]


def test_collections_are_limited(monkeypatch):
    monkeypatch.setattr(exports, "MAX_COLLECTIONS", 3)
    records = {f"com.example.c{n}/{key}": {} for n in range(3) for key in "ab"}
    assert len(exported(export_of(records))) == 6
    with refused(Fault.TOO_LARGE):
        exported(export_of(records | notes(1)))


def test_blocks_are_limited(monkeypatch):
    monkeypatch.setattr(exports, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(car_module, "MAX_EXPORT_BLOCKS", 3)
    assert exported(export_of(notes(1)))
    with refused(Fault.TOO_LARGE):
        exported(export_of(notes(2)))


def test_one_large_record_cannot_stand_for_gigabytes():
    blocks = {}
    large = store(blocks, bytes(2**20))
    tree = Tree(dict.fromkeys(notes(400), large))
    export = open_export(signed_car(tree.root, blocks | tree.nodes), DID, KEY)
    with refused(Fault.TOO_LARGE):
        sum(1 for _ in export.records())
    with refused(Fault.TOO_LARGE):
        list(export.json_runs(lambda _: False))
