"""New repos have no timer and are in no state's list, and nobody can tell."""

import pytest

from streams.messages import Track
from streams.repos.model.repo import REPOS
from streams.repos.tables import arrivals
from streams.runtime.api.timers import Timer
from tests.repos.stage import Stage


def arrived(stage, count):
    dids = sorted(stage.net.populate(count))
    for did in dids:
        stage.cluster.feed("repos-commands", did, Track(did=did))
    stage.wait(0)
    return dids


def listed(stage, state):
    dids, after = [], ""
    while after is not None:
        page = stage.cluster.query("repos", "list", {"list": state, "after": after, "limit": 2})
        dids, after = dids + [view.did for view in page.items], page.cursor
    return dids


def test_a_state_lists_old_and_new_repos_in_one_order():
    stage = Stage()
    old = arrived(stage, 5)
    stage.wait(arrivals.LIFE)
    new = arrived(stage, 5)
    resolved = sorted(old[:2] + new[:2])
    for did in resolved:
        stage.resolve(did)
    for _ in range(2):
        assert listed(stage, "syncing") == resolved
        assert listed(stage, "pending") == sorted(old[2:] + new[2:])
        stage.wait(arrivals.LIFE)
        assert arrivals.dids(stage.cluster.table("repos")) == []
    stage.run(1)
    assert (listed(stage, "pending"), listed(stage, "syncing")) == ([], [])
    for did in old + new:
        states = [each.state for each in stage.view(did).transitions]
        assert states == ["pending", "syncing", "active"]


@pytest.mark.parametrize("deadline", [arrivals.LIFE / 3, arrivals.LIFE * 3])
def test_a_lost_request_is_sent_again_at_its_deadline_after_a_crash(deadline):
    stage = Stage(request_deadline=deadline)
    [did] = arrived(stage, 1)
    assert stage.view(did).next_attempt == pytest.approx(stage.cluster.now + deadline, abs=1)
    stage.cluster.crash("repos")
    stage.wait(deadline - 1)
    assert len(stage.lookups()) == 1
    stage.wait(2)
    assert len(stage.lookups()) == 2


def test_batches_end_although_an_older_worker_dropped_their_timer():
    stage = Stage()
    arrived(stage, 1)
    stage.cluster.submit("repos", lambda step: Timer("walk").clear(step, arrivals.NAME))
    stage.cluster.crash("repos")
    stage.wait(stage.settings.request_deadline + 1)
    assert len(stage.lookups()) == 2


def test_a_flood_of_new_repos_ends_the_oldest_batches_early(monkeypatch):
    monkeypatch.setattr(arrivals, "MAX_BATCHES", 4)
    monkeypatch.setattr(arrivals, "_BATCH_BYTES", 1)
    stage = Stage()
    dids = arrived(stage, 9)
    assert 0 < len(arrivals.dids(stage.cluster.table("repos"))) <= 4
    assert listed(stage, "pending") == dids


def test_an_unreadable_row_does_not_cost_its_batch_their_deadlines():
    stage = Stage()
    broken, sound = arrived(stage, 2)
    stage.cluster.table("repos").write({REPOS.key(broken): b"{"})
    stage.wait(stage.settings.request_deadline + 1)
    assert [each.did for each in stage.lookups()] == [broken, sound, sound]
