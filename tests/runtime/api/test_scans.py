import pytest

from streams.runtime.api import scans, step
from streams.runtime.api.role import Role
from streams.runtime.api.rows import KeySet
from streams.runtime.api.timers import Timer
from streams.runtime.testing import Cluster

NAMES, TIMER = KeySet("name"), Timer("scan")
SCANS = scans.Scans("scan", TIMER)


def on_scan(step, name):
    for row, _ in SCANS.next_slice(step, name, NAMES):
        step.send("events", "", b"%s%d" % (row.encode(), SCANS.get(step, name).at))


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(scans, "SLICE", 2)
    cluster = Cluster(Role("repos", {}, {TIMER: on_scan}))
    cluster.submit("repos", lambda step: [NAMES.add(step, name) for name in "abcd"])
    return cluster


def start(cluster, *times):
    cluster.submit("repos", lambda step: [SCANS.start(step, "all", at) for at in times])


def seen(cluster):
    return b" ".join(message.value for message in cluster.take("events"))


def one_step(cluster):
    cluster.now += 1
    cluster.step("repos")
    return seen(cluster)


def test_requests_before_the_first_slice_are_one_scan_that_leaves_nothing_behind(cluster):
    start(cluster, 2, 1)
    assert [one_step(cluster) for _ in range(3)] == [b"a2 b2", b"c2 d2", b""]
    assert (SCANS.get(cluster.table("repos"), "all"), cluster.next_timer()) == (None, None)


def test_requests_during_a_scan_are_one_more_scan_after_it(cluster):
    start(cluster, 1)
    one_step(cluster)
    start(cluster, 3, 2)
    cluster.settle()
    assert seen(cluster) == b"c1 d1 a3 b3 c3 d3"


def test_a_full_step_ends_a_slice_and_skips_no_row(cluster, monkeypatch):
    start(cluster, 1)
    monkeypatch.setattr(step, "MAX_WRITES", 1)
    assert [one_step(cluster) for _ in range(4)] == [b"a1", b"b1", b"c1", b"d1"]


def test_a_timer_that_outlived_its_scan_finds_no_rows(cluster):
    cluster.submit("repos", lambda step: TIMER.set(step, "all", step.now))
    assert (one_step(cluster), cluster.next_timer()) == (b"", None)
