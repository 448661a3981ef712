import shutil

import pytest

from streams.runtime.worker.watch import disk_problem

GB = 10**9


@pytest.mark.parametrize(
    ("total", "free", "low"),
    [(100 * GB, GB, True), (1000 * GB, 10 * GB, False), (2 * GB, GB, False), (GB, 0, True)],
)
def test_a_disk_is_nearly_full_by_both_its_share_and_its_bytes(
    monkeypatch, tmp_path, total, free, low
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (total, total - free, free))
    assert bool(disk_problem(tmp_path, 0)) == low
