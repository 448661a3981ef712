import logging

from streams.cli.supervisor.disk import FULL_BELOW, ROOM_ABOVE, DiskWatch


def test_a_full_disk_is_said_once_and_so_is_its_end(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streams")
    disk = DiskWatch(tmp_path)
    assert not disk.is_full()
    for free, full in [(0, True), (FULL_BELOW, True), (0, True), (ROOM_ABOVE, False)]:
        monkeypatch.setattr(disk, "free_bytes", lambda free=free: free)
        assert disk.is_full() == full
    assert caplog.messages == [disk.sentence, f"The disk of {tmp_path} has room again."]
