"""`standpipe run` against the real reference PDS and PLC directory.

One instance syncs everything, by exports and frames. Another syncs notes, by ranges and hints.
Each test has an account of its own, made and written to before Standpipe starts.
"""

import threading
from contextlib import contextmanager
from functools import partial
from itertools import count
from random import Random

import pytest

from tests.support.background import repeating
from tests.support.instance import Instance
from tests.support.jetstream import jetstream_of
from tests.support.reference_pds import reference_pds
from tests.support.truth import changes
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

NAMES = ["writer", "rotated", "removed", "deleted", "restored", "renamed", "imported", "returning"]
NOTE = "com.example.note"
EVERY_KIND = {
    "text": 'naïve 🚰 \u0000 \u2028 "quoted" \\',
    "bytes": {"$bytes": "AAEC/w"},
    "link": {"$link": "bafyreig74neac3biovwdeihqzcp7alzi5ave4ki424xnhdathistv23oze"},
    "numbers": [0, -1, 2**53 - 1, 1 - 2**53],
    "nested": {"empty": {}, "list": [[], [None, True, False]]},
}


def notes(*keys, text="first"):
    return {f"{NOTE}/{key}": {"text": f"{text} {key}"} for key in keys}


def services(pds):
    return {"relay": pds.url, "plc": pds.plc_url, "handle_resolver": pds.url}


@pytest.fixture(scope="module")
def pds(tmp_path_factory):
    with reference_pds(tmp_path_factory.mktemp("pds")) as pds:
        yield pds


@pytest.fixture(scope="module")
def dids(pds):
    dids = {name: pds.create_account(name) for name in NAMES}
    for did in dids.values():
        pds.write(did, notes("a", "b", "c"))
    writer = dids["writer"]
    attachment = {"blob": pds.upload_blob(writer, b"history")}
    pds.write(writer, {"com.example.sample/old": EVERY_KIND | attachment})
    for start in range(0, 600, 200):
        pds.write(writer, notes(*range(start, start + 200)))
    return dids


@pytest.fixture(scope="module")
def running(pds, dids, tmp_path_factory, kafka, module_prefix):
    folder = tmp_path_factory.mktemp("standpipe")
    # The default grace: with a short one, a write that is merely late could come as history.
    settings = services(pds) | {"full_network": True, "grace": None, "sweep_interval": 2}
    with Instance(folder, kafka, module_prefix, **settings) as app:
        wait_until(lambda: app.fold().synced.keys() >= set(dids.values()), 120, "the backfills")
        yield app


@pytest.fixture
def app(running):
    yield running
    print(running.log())
    assert running.fold().violations == []
    assert running.dead_letters() == []


def assert_copied(app, pds, did, prefix=""):
    """`events` folds to what `listRecords` gives: paths, CIDs and values."""
    listed = {path: each for path, each in pds.records(did).items() if path.startswith(prefix)}
    try:
        wait_until(lambda: app.fold().records[did] == listed)
    finally:
        assert app.fold().records[did] == listed


def wait_for_identity(app, did, **fields):
    wait_until(lambda: fields.items() <= app.fold().identities.get(did, {}).items(), what=fields)


def test_history_and_then_live_writes_equal_list_records(app, pds, dids):
    did = dids["writer"]
    assert_copied(app, pds, did)

    attachment = {"blob": pds.upload_blob(did, b"live")}
    pds.write(did, {"com.example.sample/new": EVERY_KIND | attachment})
    pds.write(
        did,
        create=notes(*range(600, 700)),
        update=notes(*range(50), text="second"),
        delete=notes(*range(50, 100)),
    )
    for key in range(100, 120):
        pds.write(did, delete=notes(key))

    assert_copied(app, pds, did)
    assert [live for *_, live in changes(app, did)] == [False] * 604 + [True] * 221


def test_account_made_during_the_run_is_found(app, pds):
    did = pds.create_account("latecomer")
    for key in range(10):
        pds.write(did, notes(key))
    assert_copied(app, pds, did)
    wait_for_identity(app, did, handle="latecomer.test", is_active=True)


def test_new_handle_is_announced(app, pds, dids):
    wait_for_identity(app, dids["renamed"], handle="renamed.test")
    pds.change_handle(dids["renamed"], "otherwise.test")
    wait_for_identity(app, dids["renamed"], handle="otherwise.test")


def test_commit_under_a_rotated_key_arrives_live(app, pds, dids):
    did = dids["rotated"]
    old_key = pds.signing_key(did)
    pds.rotate_key(did)
    assert pds.signing_key(did) != old_key
    pds.write(did, notes("d"))
    assert_copied(app, pds, did)
    assert changes(app, did)[3:] == [("create", "d", True)]


def test_takedown_is_announced_and_its_reversal_resumes_the_account(app, pds, dids):
    did = dids["removed"]
    pds.take_down(did)
    wait_for_identity(app, did, status="takendown", is_active=False)
    pds.take_down(did, applied=False)
    pds.write(did, notes("d"))
    wait_for_identity(app, did, status="active", is_active=True)
    assert_copied(app, pds, did)
    assert [key for _, key, _ in changes(app, did)] == ["a", "b", "c", "d"]


def test_deleted_account_is_erased_with_tombstones(app, pds, dids):
    did = dids["deleted"]
    uris = {f"at://{did}/{path}".encode() for path in pds.records(did)}
    assert len(uris) == 3
    pds.delete_account(did)
    pds.tombstone(did)
    wait_for_identity(app, did, status="deleted", is_active=False)
    wait_until(lambda: uris <= {each.key for each in app.read("events") if each.value is None})
    assert app.fold().records[did] == {}


def test_imported_backup_undoes_later_writes(app, pds, dids):
    did = dids["restored"]
    backup, backed_up = pds.export(did), pds.records(did)
    pds.write(did, create=notes("lost"), update=notes("a", text="lost"), delete=notes("b"))
    assert_copied(app, pds, did)

    pds.deactivate(did)
    pds.import_repo(did, backup)
    pds.activate(did)
    assert pds.records(did) == backed_up
    assert_copied(app, pds, did)

    pds.write(did, notes("after"))
    assert_copied(app, pds, did)
    wait_for_identity(app, did, status="active", is_active=True)


def head_checks_after_sweeps(app, sweeps):
    def passes():
        return app.metric("standpipe_listing_passes_total", method="listRepos")

    goal = passes() + sweeps
    wait_until(lambda: passes() >= goal, what="the sweeps")
    return app.metric("standpipe_head_checks_total")


def test_the_rev_that_an_import_makes_up_is_not_checked_at_every_sweep(app, pds, dids):
    did = dids["imported"]
    backup = pds.export(did)
    pds.write(did, notes("lost"))
    assert_copied(app, pds, did)
    pds.deactivate(did)
    pds.import_repo(did, backup)
    pds.activate(did)
    assert_copied(app, pds, did)
    wait_for_identity(app, did, status="active")

    # A check waits out the grace, which is longer than a sweep.
    settled = head_checks_after_sweeps(app, 3)
    assert head_checks_after_sweeps(app, 4) == settled


def test_the_handle_is_right_soon_after_an_account_comes_and_goes(app, pds, dids):
    did = dids["returning"]
    wait_for_identity(app, did, handle="returning.test")
    pds.deactivate(did)
    pds.activate(did)
    pds.take_down(did)
    wait_for_identity(app, did, status="takendown")
    pds.take_down(did, applied=False)
    pds.write(did, notes("back"))
    assert_copied(app, pds, did)
    wait_for_identity(app, did, status="active", handle="returning.test")


@contextmanager
def writing(pds, did, is_synced):
    """Keep creating, updating and deleting notes, and records beside them."""
    random, numbers, present = Random(0), count(1000), list(range(300))

    def write():
        # On a slow machine, more writes than this during one walk make it give way to an export.
        if present[-1] >= 1012 and not is_synced():
            return
        gone, new = present.pop(random.randrange(len(present))), next(numbers)
        changed = notes(random.choice(present), text=f"edit {new}")
        pds.write(did, notes(new) | {f"com.example.other/{new}": {}}, changed, notes(gone))
        present.append(new)

    with repeating(write, 0.1):
        yield


def test_ranges_and_hints_equal_list_records_with_writes_under_way(pds, tmp_path, kafka, prefix):
    busy, quiet = pds.create_account("busy"), pds.create_account("quiet")
    for did in (busy, quiet):
        for start in (0, 150):
            keys = range(start, start + 150)
            pds.write(did, notes(*keys))
            for neighbour in (f"{NOTE}.draft", f"{NOTE}s"):
                pds.write(did, {f"{neighbour}/{key}": {} for key in keys})
    pds.write(quiet, {f"{NOTE}/every-kind": EVERY_KIND})
    settings = services(pds) | {"did": quiet, "collection": NOTE, "backfill": "ranges"}
    with (
        jetstream_of(pds.url) as url,
        Instance(tmp_path, kafka, prefix, jetstream=url, single_process=True, **settings) as app,
    ):
        assert_copied(app, pds, quiet, f"{NOTE}/")
        requests = partial(app.metric, "standpipe_requests_total")
        blocks = requests(method="getBlocks")
        assert (blocks > 0, requests(method="getRepo")) == (True, 0)

        # A read that writes keep overtaking may give way to an export, so those are not counted.
        synced = threading.Event()
        with writing(pds, busy, synced.is_set):
            app.post("/repos/add", {"dids": [busy]})
            wait_until(lambda: changes(app, busy), what="the history")
            synced.set()
            wait_until(lambda: sum(live for *_, live in changes(app, busy)) >= 30, what="hints")
        assert_copied(app, pds, busy, f"{NOTE}/")

        pds.write(quiet, notes("new"), notes(0, text="second"), notes(1))
        assert_copied(app, pds, quiet, f"{NOTE}/")
        live = {("create", "new", True), ("update", "0", True), ("delete", "1", True)}
        assert set(changes(app, quiet)[301:]) == live

        pds.change_handle(quiet, "quieter.test")
        wait_for_identity(app, quiet, handle="quieter.test")
        pds.delete_account(quiet)
        wait_until(lambda: not app.fold().records[quiet], what="the account to be erased")

        assert (app.fold().violations, app.dead_letters()) == ([], [])
        assert requests(method="getBlocks") > blocks
