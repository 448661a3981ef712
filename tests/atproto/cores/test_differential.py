"""The compiled core gives what the Python gives, down to the words of a refusal.

For a longer run: `DIFFERENTIAL_SEEDS=300 pytest tests/atproto/cores`.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations
from random import Random

import pytest

from streams.atproto import compiled, frames, limits
from streams.atproto.data import car as car_module
from streams.atproto.data import records
from streams.atproto.errors import Fault, Invalid
from streams.atproto.repo import commits, exports
from streams.simulator.network import Network
from tests.atproto import test_captures as captures
from tests.atproto.building import (
    DID,
    KEY,
    NOTES,
    car,
    commit_between,
    commit_body,
    encode,
    export_of,
    frame,
    notes,
    op,
    repo,
    signed_car,
    store,
)
from tests.atproto.cores.inputs import (
    COLLECTIONS,
    ODD_FIELDS,
    ODD_PATHS,
    ODD_VALUES,
    VALUES,
    any_record,
    random_commit,
    random_export,
    replace_node,
    sound_record,
)

pytestmark = pytest.mark.usefixtures("compiled_core")
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("DIFFERENTIAL_SEEDS", "1"))))


def read_record(block):
    yield records.record_json(block)


def read_export(data, did=DID, key=KEY):
    export = exports.open_export(data, did, key)
    yield export.commit
    for run in export.json_runs(lambda collection: collection != COLLECTIONS[1]):
        yield replace(run, faults=[(path, error.args) for path, error in run.faults])
    yield export.bad_paths, export.bad_path_count


def read_header(raw):
    yield frames.peek(raw)


def read_commit(raw):
    yield (decoded := frames.decode_frame(raw))
    if isinstance(decoded, frames.CommitFrame):
        commit, blocks = commits.open_commit(decoded)
        yield commit
        proof = commits.prove(decoded, commit, blocks)
        yield proof.changes, proof.bad_paths, proof.inverted
        yield [proof.holds(collection) for collection in [*COLLECTIONS, "a.a.a", "z.z.z"]]


def outcome(read, *given):
    """All that `read` yields, and its refusal if it has one."""
    results = []
    try:
        results.extend(read(*given))
    except Invalid as error:
        return results, error.fault, str(error)
    return results, None, ""


def by_python(read, inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "core", None)
        return [outcome(read, each) for each in inputs]


def compare(read, inputs):
    """Hold the cores equal on `inputs`, and count the faults; None stands for acceptance."""
    expected = by_python(read, inputs)
    for each, wanted in zip(inputs, expected, strict=True):
        assert outcome(read, each) == wanted, each[:2000].hex()
    return Counter(fault for _, fault, _ in expected)


@seeds
def test_records(seed):
    rng = Random(seed)
    faults = compare(read_record, [any_record(rng) for _ in range(6000)])
    assert faults.keys() == {None, Fault.BAD_CBOR, Fault.BAD_RECORD, Fault.TOO_DEEP}


@seeds
def test_exports(seed, monkeypatch):
    monkeypatch.setattr(exports, "RUN_BYTES", 400)
    rng = Random(seed)
    faults = compare(read_export, [random_export(rng, sound=False) for _ in range(600)])
    assert faults.keys() >= {None, Fault.BAD_TREE, Fault.BAD_HASH, Fault.INCOMPLETE}


@seeds
def test_commits(seed):
    rng = Random(seed)
    raws = [random_commit(rng, sound=False) for _ in range(900)]
    compare(read_header, raws)
    faults = compare(read_commit, raws).keys()
    assert faults >= {None, Fault.BAD_TREE, Fault.BAD_OPS, Fault.BAD_INVERSION, Fault.INCOMPLETE}


def test_every_subtree_in_the_place_of_every_other():
    tree, blocks = repo(notes(40))
    cars, raws = [], []
    for old, new in permutations(tree.nodes, 2):
        nodes = dict(tree.nodes)
        root = replace_node(tree.root, nodes, old, new)
        cars.append(signed_car(root, blocks | nodes))
        # With only the way to it at hand, the subtree is not found to be linked twice.
        path = {cid: block for cid, block in nodes.items() if cid not in tree.nodes or cid == new}
        raws += [frame("#commit", commit_body(root, each, [], None)) for each in (nodes, path)]
    assert compare(read_export, cars)[Fault.BAD_TREE]
    assert compare(read_commit, raws)[Fault.BAD_TREE]


def test_every_odd_path():
    compare(read_export, [export_of(notes(2) | {path: {}}) for path in ODD_PATHS])
    compare(read_commit, [frame("#commit", commit_between({}, {path: {}})) for path in ODD_PATHS])
    nothing = commit_between({}, {}) | {"prevData": None}
    deletes = [nothing | {"ops": [op("delete", path)]} for path in ["", *ODD_PATHS]]
    compare(read_commit, [frame("#commit", body) for body in deletes])


def test_every_odd_field():
    body = commit_between({}, notes(1)) | {
        "blocks": b"",
        "blobs": [],
        "rebase": False,
        "prev": None,
    }
    (create,) = body["ops"]
    odd = VALUES + ODD_VALUES + ODD_FIELDS
    bodies = [body | {name: each} for name in body for each in odd]
    bodies += [body | {"ops": [create | {name: each}]} for name in create for each in odd]
    raws = [frame("#commit", each) for each in bodies]
    compare(read_header, raws)
    compare(read_commit, raws)


def record_of_size(size):
    return encode({"a": "x" * (size - 8)})


def frame_of_size(size):
    body = commit_between({}, {}) | {"blocks": bytes(2**16)}
    return frame("#commit", body | {"blocks": bytes(2**16 + size - len(frame("#commit", body)))})


def export_with_block_of_size(size):
    block = bytes(size - 36)
    return export_of({}) + car(store({}, b""), {store({}, block): block})[59:]


def commit_with_records_of_size(size):
    made = dict.fromkeys(notes(16), bytes(2**20 - 1)) | {f"{NOTES}/z": bytes(size - 2**24 + 16)}
    return frame("#commit", commit_between({}, made))


AT_LIMIT = {
    "MAX_RECORD_BYTES": (read_record, record_of_size),
    "MAX_RECORD_JSON_BYTES": (
        read_record,
        lambda size: encode({"a": "\0" * 300_000 + "x" * (size - 1_800_008)}),
    ),
    "MAX_ITEMS": (read_record, lambda items: encode({"a": [0] * (items - 3)})),
    "MAX_FRAME_BYTES": (read_header, frame_of_size),
    "MAX_BLOCK_BYTES": (read_export, export_with_block_of_size),
    "MAX_COMMIT_RECORDS_BYTES": (read_commit, commit_with_records_of_size),
    "MAX_OPS": (read_commit, lambda ops: frame("#commit", commit_between({}, notes(ops)))),
}


@pytest.mark.parametrize("name", AT_LIMIT)
def test_both_sides_of_a_limit(name):
    (read, make), limit = AT_LIMIT[name], getattr(limits, name)
    assert compare(read, [make(limit), make(limit + 1)]) == {None: 1, Fault.TOO_LARGE: 1}


def forbid_python(monkeypatch):
    """Make it fail the test if the compiled core declines."""
    for module, name in [
        (records, "usual_json"),
        (car_module, "read_car"),
        (exports, "walk"),
        (exports, "record_json"),
        (frames, "_usual_commit"),
        (commits, "PartialTree"),
    ]:
        monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(f"{name} was called"))


@seeds
@pytest.mark.parametrize(
    ("read", "make"),
    [
        (read_record, sound_record),
        (read_export, lambda rng: random_export(rng, sound=True)),
        (read_commit, lambda rng: random_commit(rng, sound=True)),
    ],
    ids=["records", "exports", "commits"],
)
def test_sound_input_is_not_declined(read, make, seed, monkeypatch):
    rng = Random(seed)
    inputs = [make(rng) for _ in range(200)]
    expected = by_python(read, inputs)
    forbid_python(monkeypatch)
    assert [(list(read(each)), None, "") for each in inputs] == expected


def test_what_a_real_or_simulated_pds_sends_is_not_declined(monkeypatch):
    network = Network()
    (did,) = network.populate(1, 5)
    network.delete(did, network.create(did, "app.bsky.feed.post"))
    raws = [entry.frame.numbered(70_000) for entry in network.relay.log.entries]
    raws = [raw for raw in [*raws, *captures.frames()] if frames.peek(raw).type == "#commit"]
    expected = by_python(read_commit, raws)
    forbid_python(monkeypatch)
    assert [(list(read_commit(raw)), None, "") for raw in raws] == expected
    for did, listed in captures.EXPECTED.items():
        list(
            read_export((captures.CAPTURES / listed["car"]).read_bytes(), did, captures.key_at(did))
        )


def test_threads_may_prove_one_commit_at_once():
    large = {path: record | {"a": bytes(2000)} for path, record in notes(60).items()}
    decoded = frames.decode_frame(frame("#commit", commit_between({}, large)))
    commit, blocks = commits.open_commit(decoded)
    with ThreadPoolExecutor(4) as pool:
        proofs = pool.map(lambda _: commits.prove(decoded, commit, blocks), range(100))
        assert {len(proof.changes) for proof in proofs} == {60}
