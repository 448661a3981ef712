"""Histories with `--where` and `--backfill none`. To see one again: `check(SEED, KIND)`."""

import re

import pytest

from streams.atproto.syntax import tid_seconds
from streams.repos.model.position import KEY_LEAD
from streams.scope import matches
from tests.model.history import FEED, check
from tests.model.mixed import MixedHistory

# Each with what it means, written without JMESPath. The second fails on likes and reposts.
CONDITIONS = {
    f"{FEED}post=contains(text, 'heron')": lambda record: "heron" in record.get("text", ""),
    f"{FEED}*=length(text) > `90`": lambda record: len(record.get("text", "")) > 90,
    f"{FEED}like=contains(subject.uri, 'zz') || contains(subject.cid, '7')": lambda record: (
        "zz" in record["subject"]["uri"] or "7" in record["subject"]["cid"]
    ),
}
NEVER_SEEN = re.compile("(update|delete) of an absent record")
BATCH = 20
QUICK, ALL = 20, 100


class Conditions(MixedHistory):
    """Conditions come and go."""

    def _configure(self, sources=None, ways=None, **scope):
        if self.random.random() < 0.5:
            scope["where"] = [each for each in CONDITIONS if self.random.random() < 0.4]
        super()._configure(sources, ways, **scope)

    def _meets(self, did, path, cid):
        conditions = self.config.scope.where
        fitting = [c for c in conditions if matches([c.partition("=")[0]], path.partition("/")[0])]
        value = self.net.value(did, cid)
        return all(value is not None and CONDITIONS[each](value) for each in fitting)

    def _is_excused(self, problem):
        if not problem.endswith(": missing"):
            return False
        did, _, path = problem.removeprefix("at://").removesuffix(": missing").partition("/")
        return not self._is_due(did, path)

    def _is_due(self, did, path):
        return self._meets(did, path, self.net.truth(did).cids[path])

    def _unmet(self):
        last = {event.key.decode(): event.value for event in self.cluster.messages("events")}
        for did in self.net.dids:
            view, truth = self.machine.view(did), self.net.truth(did)
            for path, cid in truth.cids.items() if view and view.tracked and truth.active else ():
                if last.get(f"at://{did}/{path}") and not self._meets(did, path, cid):
                    yield f"at://{did}/{path} does not meet its conditions"

    def problems(self):
        found = (each for each in super().problems() if not self._is_excused(each))
        return [*found, *self._unmet()]


class Interludes(Conditions):
    """Backfill goes off and on. It is on at the end, when nothing may be missing or repeated."""

    def _ways(self):
        return super()._ways() | ({"backfill": "none"} if self.random.random() < 0.6 else {})

    def _calm_down(self):
        self.machine.advance(self.random.choice((0, 60)))
        self._configure(ways={"backfill": "auto"})
        super()._calm_down()

    def _is_excused(self, problem):
        return NEVER_SEEN.search(problem) or super()._is_excused(problem)


class NoHistory(Conditions):
    """Backfill is never on. What was written since a repo's chain began must all be there."""

    def _ways(self):
        return super()._ways() | {"backfill": "none"}

    def _calm_down(self):
        for did in self.net.dids:
            for relay in self.net.truth(did).taken_down_by:
                self.net.relay_reinstate(did, relay)
        self.machine.advance(60)
        for did in self.net.dids:
            if self.net.truth(did).active:
                self.net.create(did)  # which shows any gap before it
        super()._calm_down()

    def _is_due(self, did, path):
        until = tid_seconds(self.machine.view(did).history_until) + KEY_LEAD * self.hinted
        recent = tid_seconds(path.partition("/")[2]) > until
        return recent and super()._is_due(did, path)

    def _is_excused(self, problem):
        # Without a frame that tells, nothing is known of an account, and nobody is listed.
        untold = re.search("identity event|the status is|the handle is|is not tracked", problem)
        return untold or NEVER_SEEN.search(problem) or super()._is_excused(problem)

    def _wrongly_indexed(self, _tracked):
        return []


@pytest.mark.parametrize("kind", [Conditions, Interludes, NoHistory])
@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.slow] if first >= QUICK else [])
        for first in range(0, ALL, BATCH)
    ],
)
def test_every_history_ends_at_what_is_wanted(first, kind):
    reports = [report for seed in range(first, first + BATCH) if (report := check(seed, kind))]
    assert not reports, "\n\n".join(reports)


BUGS = {
    "history ignores conditions": (Conditions, "sync.merge.meets", "does not meet"),
    "commits ignore conditions": (Conditions, "sync.changes.meets", "does not meet"),
    "no history comes later": (Interludes, "lifecycle.backfills.turn_on", "missing"),
    "nothing is repaired": (NoHistory, "lifecycle.requests._blocked", "missing"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_deliberate_bug_is_caught(bug, monkeypatch):
    kind, target, symptom = BUGS[bug]
    monkeypatch.setattr(f"streams.repos.{target}", lambda *_: True)
    reports = (check(seed, kind) or "" for seed in range(ALL))
    assert any(symptom in report.partition("\nafter:")[0] for report in reports)
