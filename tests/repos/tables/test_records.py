from random import Random

import pytest

from streams.repos.tables import records
from streams.runtime.testing import MemoryTable, blank_step
from tests.repos.stage import Stage

DID = "did:plc:abc"


def windows(step, did, after, upto):
    while after != upto:
        window = records.read(step, did, after, upto)
        yield after, window
        after = window.upto


@pytest.mark.parametrize("seed", range(30))
def test_the_index_equals_a_dict_under_any_mix_of_changes_and_merges(seed, monkeypatch):
    for name, value in {"CHUNK_RECORDS": 4, "WINDOW_CHUNKS": 2, "WINDOW_DELTAS": 3}.items():
        monkeypatch.setattr(records, name, value)
    random, table, truth = Random(seed), MemoryTable(), {}
    paths = [f"a.b.{name}/{n}" for name in ("c", "cc") for n in range(40)]
    neighbour = blank_step(table)
    records.change(neighbour, DID + "d", "", paths[0], b"n" * 36)
    table.write(neighbour.changes)
    for turn in range(150):
        step = blank_step(table)
        if random.random() < 0.85:
            path, cid = random.choice(paths), random.choice([None, random.randbytes(36)])
            records.change(step, DID, str(turn), path, cid)
            truth[path] = cid and records.digest(cid)
        else:
            low, high = sorted(random.sample(["", records.END] * 10 + paths, 2))
            share = random.choice([0, 0.2, 0.9])
            for after, window in windows(step, DID, low, high):
                inside = [path for path in paths if after < path <= window.upto]
                new = {path: random.randbytes(16) for path in inside if random.random() < share}
                records.replace(step, window, new)
                truth |= dict.fromkeys(inside) | new
        table.write(step.changes)
        seen = {}
        for _, window in windows(table, DID, "", records.END):
            seen |= window.entries
        assert seen == {path: digest for path, digest in truth.items() if digest}
        path = random.choice(paths)
        assert records.find(table, DID, path) == truth.get(path)

    step = blank_step(table)
    for _, window in windows(step, DID, "", records.END):
        records.replace(step, window, {})
    table.write(step.changes)
    assert table.rows == neighbour.changes


def index_rows(stage):
    rows = stage.cluster.table("repos").rows
    return {key: value for key, value in rows.items() if key.startswith((b"chunk/", b"delta/"))}


def test_the_index_keeps_within_40_bytes_a_record_and_a_row_for_100():
    stage = Stage()
    did = stage.synced(records=5000)
    assert len(index_rows(stage)) <= 50
    for _ in range(1000):
        stage.net.random_write(did)
    stage.run(1)
    size = sum(len(key) + len(value) for key, value in index_rows(stage).items())
    assert size / stage.view(did).records <= 40
