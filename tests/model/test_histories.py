"""The real handlers of all roles, through random histories. For one again: `check(SEED, KIND)`."""

import pytest

from streams.hosts.crawl.parse import read_page
from streams.identity.handles.checks import on_checked
from streams.net.handles import HandleResolution
from streams.repos.sync import events
from tests.model.history import History, check
from tests.model.mixed import MixedHistory

BATCH = 50
QUICK, ALL = 100, 1000  # of each kind


@pytest.mark.parametrize("kind", [History, MixedHistory])
@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.slow] if first >= QUICK else [])
        for first in range(0, ALL, BATCH)
    ],
)
def test_every_history_ends_at_the_truth(first, kind):
    reports = [report for seed in range(first, first + BATCH) if (report := check(seed, kind))]
    assert not reports, "\n\n".join(reports)


def nothing(*_, **__):
    return None


def without_deletes(step, repo, changes, **how):
    events.emit_records(step, repo, [each for each in changes if each[0] != "delete"], **how)


def last_page(body, name):
    return read_page(body, name)[0], ""


def believe_any_handle(step, settings, check, handle, started, **_):
    on_checked(step, settings, check, handle, HandleResolution(did=check.did), started)


BUGS = {
    "signatures are not checked": (
        "streams.repos.sync.live._authenticate",
        nothing,
        "never was real",
    ),
    "the chain is not checked": ("streams.repos.sync.live._follows", lambda *_: True, "missing"),
    "a resync emits no deletes": (
        "streams.repos.sync.merge.emit_read",
        without_deletes,
        "should not be there",
    ),
    "live changes are not indexed": (
        "streams.repos.tables.records.change",
        nothing,
        "of a present",
    ),
    "a wider filter gets no history": (
        "streams.repos.lifecycle.tracking._refilter",
        nothing,
        "missing",
    ),
    "held frames are forgotten": (
        "streams.repos.handlers.backfill.drain",
        nothing,
        "in the held queue",
    ),
    "a listing ends after a page": (
        "streams.hosts.crawl.pages.read_page",
        last_page,
        "not tracked",
    ),
    "handles are believed one way": (
        "streams.identity.handles.checks.on_checked",
        believe_any_handle,
        "not handle.invalid",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_deliberate_bug_is_caught_with_its_seed(bug, monkeypatch):
    target, replacement, symptom = BUGS[bug]
    monkeypatch.setattr(target, replacement)
    for seed in range(2 * QUICK):
        report = check(seed) or ""
        if symptom in report.partition("\nafter:")[0]:
            assert report.startswith(f"Seed {seed}:")
            return
    pytest.fail(f"no history showed that {bug}")
