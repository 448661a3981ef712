import re
from pathlib import Path

import pytest

from streams import messages as m
from streams.repos.model.repo import Repo
from streams.repos.model.states import TRANSITIONS, InvalidTransition, Trigger
from streams.views.repos import State

DOCS = Path(__file__).parents[3] / "docs" / "repos.md"


def reach(stage, state):
    """A tracked repo in `state`, with nothing answered since."""
    if state in ("active", "desynchronized"):
        did = stage.synced()
        if state == "desynchronized":
            stage.net.create(did)
            stage.frames()
            stage.net.create(did)
            stage.deliver()
    else:
        did = stage.net.create_account(records=2)
        stage.frames()
        stage.list(did)
        if state == "syncing":
            stage.resolve(did)
    assert stage.view(did).state == state
    return did


def test_a_transition_that_the_table_lacks_raises_and_changes_nothing():
    repo = Repo(did="did:plc:a", state=State.ACTIVE)
    with pytest.raises(InvalidTransition, match="did:plc:a is active, which has no SYNCED"):
        repo.move(Trigger.SYNCED)
    assert repo.state is State.ACTIVE


@pytest.mark.parametrize("state", ["pending", "syncing", "active", "desynchronized"])
def test_a_tracked_repo_that_is_wanted_again_stays_where_it_is(stage, state):
    did = reach(stage, state)
    before = stage.view(did).transitions
    stage.configure(excludes=["did:plc:another"])
    stage.list(did)
    assert stage.view(did).transitions == before
    stage.run()
    assert len(stage.jobs("export")) == (state != "active")
    stage.assert_true_copy()


def test_a_pending_repo_that_breaks_still_has_only_its_first_export(stage):
    did = reach(stage, "pending")
    stage.send("repos-commands", m.Resync(did=did))
    assert (stage.view(did).state, stage.view(did).resync_reason) == ("pending", "first")
    stage.run()
    assert len(stage.jobs("export")) == 1


def test_a_desynchronized_repo_that_breaks_again_has_one_export(stage):
    did = reach(stage, "desynchronized")
    stage.net.create(did)
    stage.deliver()
    assert stage.view(did).state == "desynchronized"
    stage.run()
    assert len(stage.jobs("export")) == 1
    stage.assert_true_copy()


def test_an_active_repo_whose_account_is_no_longer_served_rests_there(stage):
    did = reach(stage, "active")
    stage.net.deactivate(did)
    stage.run()
    assert (stage.view(did).state, stage.view(did).status) == ("active", "deactivated")


def test_the_table_in_the_docs_is_the_one_in_the_code():
    section = DOCS.read_text().partition("| Trigger |")[2].partition("\n\n")[0]
    documented = set()
    for row in section.splitlines()[2:]:
        trigger, _, sources, target = (cell.strip(" `") for cell in row.strip("|").split("|"))
        for state in TRANSITIONS if sources == "any" else re.findall(r"[a-z-]+", sources):
            documented.add((state, trigger, state if target == "the same" else target))
    assert documented == {
        (state.value, trigger.name, target.value)
        for state, moves in TRANSITIONS.items()
        for trigger, target in moves.items()
    }
