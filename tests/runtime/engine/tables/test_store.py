import os
import random
import time
from itertools import islice

import pytest

from streams.runtime.api.rows import encode_row
from streams.runtime.api.step import Incoming
from streams.runtime.engine.tables import store as store_module
from streams.runtime.engine.tables.changelog import (
    BARRIER,
    CHECKPOINT,
    ChangelogRestorer,
    CheckpointRecord,
)
from streams.runtime.engine.tables.state_directory import KEEP_UNUSED, StateDirectory
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka.fetcher import FetchedBatch
from streams.runtime.testing import MemoryTable

DAY = 86400


@pytest.fixture
def state_dir(tmp_path):
    state_dir = StateDirectory(tmp_path, "repos", 1 << 20)
    yield state_dir
    state_dir.release()


@pytest.mark.parametrize("slow", [0, 60], ids=["with heads", "without"])
def test_scans_match_a_sorted_dictionary_through_any_writes(state_dir, monkeypatch, slow):
    limits = {"SLOW_MOVE": slow, "MAX_HEADS": 3, "MAX_HEAD_KEYS": 6, "_HEAD_CHUNK": 2}
    for name, value in limits.items():
        monkeypatch.setattr(store_module, name, value)
    rng, store, model = random.Random(3), state_dir.open(0), MemoryTable()
    keys = [family + b"%d" % n for family in (b"a/", b"a0", b"b/") for n in range(25)]
    for turn in range(3000):
        changes = {key: rng.choice([None, b"", b"%d" % turn]) for key in rng.sample(keys, 4)}
        store.write(changes)
        model.write(changes)
        prefix = rng.choices([b"a/", b"a/1", b"b/", b""], [20, 20, 20, 1])[0]
        start, limit = rng.choice([b"", b"", rng.choice(keys)]), rng.choice([1, 3, 99])
        found, wanted = (list(islice(t.scan(prefix, start), limit)) for t in (store, model))
        assert found == wanted


def test_the_front_of_a_queue_is_read_without_crossing_its_deleted_keys_again(
    state_dir, monkeypatch
):
    monkeypatch.setattr(store_module, "SLOW_MOVE", 0)
    store = state_dir.open(0)
    store.write({b"timer/5-%d" % number: None for number in range(1000)} | {b"timer/9": b"far"})
    for _ in range(2):
        assert list(store.scan(b"timer/")) == [(b"timer/9", b"far")]
    monkeypatch.setattr(store, "_read", None)  # from here on, any iterator fails the test
    for key in (b"timer/1", b"timer/7", b"timer/2"):
        store.write({key: b"near"})
        assert next(store.scan(b"timer/")) == (key, b"near")
        store.write({key: None})
        assert next(store.scan(b"timer/")) == (b"timer/9", b"far")


def test_a_folder_serves_one_worker_at_a_time_and_keeps_its_name(tmp_path):
    first = StateDirectory(tmp_path, "repos", 1)
    with pytest.raises(ConfigurationError, match="in use by another repos worker"):
        StateDirectory(tmp_path, "repos", 1)
    first.release()
    second = StateDirectory(tmp_path, "repos", 1)
    assert second.name == first.name
    second.release()


def test_a_damaged_table_is_started_afresh(state_dir):
    state_dir.open(0).write({b"key": b"value"})
    state_dir.close(0)
    (state_dir.folder / "0" / "CURRENT").write_text("nonsense")
    assert state_dir.open(0).get(b"key") is None


def test_only_a_table_that_has_long_been_closed_is_removed(state_dir):
    for number in range(3):
        state_dir.open(number)
    state_dir.close(1)
    state_dir.close(2)
    for number in (0, 1):
        os.utime(state_dir.folder / str(number), (0, time.time() - KEEP_UNUSED - 1))
    state_dir.remove_unused(time.time())
    assert sorted(state_dir.stored()) == [0, 2]


def checkpoint(changelog_id, frames):
    return CHECKPOINT, encode_row(
        CheckpointRecord(changelog_id=changelog_id, offsets={"frames": frames})
    )


HISTORY = [(b"old", b"1"), (b"both", b"1"), checkpoint("ours", 1)]


def follow(restorer, log, now=0):
    """Feed a changelog, in which None is a hole, until it has all been applied."""
    for _ in range(9):
        start = restorer.position
        batch = FetchedBatch("log", 0, start, len(log), len(log), now)
        if start > len(log):
            batch.offset_out_of_range, batch.position = True, 0
        batch.offsets = [at for at in range(start, len(log)) if log[at]]
        batch.messages = [Incoming("log", *log[at]) for at in batch.offsets]
        restorer.follow(batch)
        if restorer.reached(len(log) - 1, now):
            return dict(restorer.store.scan(b"", b"\1"))
    raise AssertionError("the restorer never caught up")


def reopened(state_dir, log, now=0):
    follow(ChangelogRestorer(state_dir.open(0), "a table", DAY, 0), log)
    state_dir.close(0)
    return ChangelogRestorer(state_dir.open(0), "a table", DAY, now)


def test_a_table_resumes_from_its_last_checkpoint_even_if_that_was_compacted_away(state_dir):
    log = [None, None, None, (b"both", None), (b"new", b"2"), checkpoint("ours", 2), (BARRIER, b"")]
    restorer = reopened(state_dir, HISTORY)
    assert follow(restorer, log) == {b"old": b"1", b"new": b"2"}
    assert restorer.checkpointed().offsets == {"frames": 2}


@pytest.mark.parametrize(
    ("later", "now"),
    [
        pytest.param([], 0, id="a topic made anew"),
        pytest.param([None], 0, id="a lost tail"),
        pytest.param([None, None, None, checkpoint("theirs", 1)], 0, id="another cluster"),
        pytest.param([None, checkpoint("ours", 7)], 0, id="a lost tail, grown again"),
        pytest.param([None, None, checkpoint("ours", 2)], DAY + 1, id="deletions forgotten"),
    ],
)
def test_a_table_is_wiped_after(state_dir, later, now):
    restorer = reopened(state_dir, HISTORY, now)
    assert follow(restorer, [(b"both", b"2"), *later, (BARRIER, b"")], now) == {b"both": b"2"}


def test_a_table_beyond_the_end_of_its_changelog_is_wiped(state_dir):
    assert follow(reopened(state_dir, HISTORY), [(BARRIER, b"")]) == {}


def test_a_restore_that_saw_no_checkpoint_is_not_resumed(state_dir):
    assert reopened(state_dir, HISTORY[:2]).store.get(b"old") is None


def test_an_idle_table_that_keeps_up_does_not_go_stale(state_dir):
    restorer = reopened(state_dir, HISTORY)
    compacted = [None, None, HISTORY[2]]
    for half_days in range(1, 6):
        follow(restorer, compacted, half_days * DAY / 2)
    state_dir.close(0)
    assert b"old" in follow(
        ChangelogRestorer(state_dir.open(0), "a table", DAY, 3 * DAY), compacted, 3 * DAY
    )


@pytest.mark.parametrize(("changelog_id", "lost"), [("ours", True), ("moved", False)])
def test_a_shorter_changelog_has_lost_its_tail_unless_it_is_another(state_dir, changelog_id, lost):
    restorer = reopened(state_dir, HISTORY)
    follow(restorer, [checkpoint(changelog_id, 0)])
    assert restorer.lost_tail is lost


def test_a_checkpoint_record_is_stored_under_the_names_that_every_release_reads():
    assert checkpoint("00ff", 7)[1] == b'{"v":1,"lineage":"00ff","watermarks":{"frames":7}}'
