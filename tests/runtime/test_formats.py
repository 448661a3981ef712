"""What workers of different releases read from each other and from the changelog."""

from streams.runtime.cluster.registry import Registry, WorkerStatus
from streams.runtime.engine.tables.changelog import BARRIER, CHECKPOINT

ANNOUNCED = b'{"v":1,"role":"repos","worker":"w","url":"http://127.0.0.1:1","partitions":4}'


def test_the_changelogs_own_keys_are_unchanged():
    assert (CHECKPOINT, BARRIER) == (b"\0checkpoint", b"\0barrier")


def test_a_status_without_stopped_partitions_is_read():
    status = WorkerStatus.model_validate_json('{"v":1,"working":[0],"restoring":[],"standby":[]}')
    assert (status.working, status.stopped) == ([0], {})


def test_the_first_secret_stands_and_a_tombstone_or_junk_removes_a_worker():
    registry = Registry()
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
        registry.apply(key, value)
    assert registry.secret == "first"
    assert list(registry.workers) == [registry.owner("repos", 3).key]
