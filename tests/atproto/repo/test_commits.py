import coincurve
import pytest

from streams.atproto.errors import Fault
from streams.atproto.frames import SyncFrame
from streams.atproto.limits import MAX_OPS
from streams.atproto.repo.commits import open_sync
from tests.atproto.building import (
    DID,
    KEY,
    NOTES,
    REV,
    car,
    commit_between,
    commit_body,
    export_of,
    link,
    notes,
    op,
    refused,
    repo,
    store,
    verified,
)

pytestmark = pytest.mark.usefixtures("either_core")

NEW = f"{NOTES}/new"
OLD = f"{NOTES}/0000"
OTHER_CID = store({}, b"other")


@pytest.fixture
def body():
    """Updates OLD and creates NEW."""
    return commit_between(notes(20), notes(20) | {OLD: {"n": -1}, NEW: {"n": -2}})


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"repo": "did:plc:other"}, Fault.BAD_COMMIT),
        ({"rev": "3n5j5zlnvz72o"}, Fault.BAD_COMMIT),
        ({"commit": link(OTHER_CID)}, Fault.BAD_COMMIT),
        ({"prevData": link(OTHER_CID)}, Fault.BAD_INVERSION),
        ({"ops": []}, Fault.BAD_INVERSION),
        ({"blocks": b"", "tooBig": True}, Fault.INCOMPLETE),
        ({"prevData": None, "tooBig": True}, Fault.INCOMPLETE),
    ],
)
def test_a_frame_that_misdescribes_its_commit_is_refused(body, change, fault):
    with refused(fault):
        verified(body | change)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"cid": link(OTHER_CID)}, Fault.BAD_OPS),
        ({"prev": link(OTHER_CID)}, Fault.BAD_INVERSION),
        ({"prev": None, "action": "create"}, Fault.BAD_INVERSION),
        ({"prev": None, "cid": link(OTHER_CID)}, Fault.BAD_OPS),
        ({"action": "delete"}, Fault.BAD_OPS),
        ({"action": "delete", "cid": None}, Fault.BAD_OPS),
        ({"action": "upsert"}, Fault.BAD_OPS),
        ({"cid": None}, Fault.BAD_OPS),
        ({"path": "x" * 2000, "action": "delete", "cid": None}, Fault.BAD_OPS),
    ],
)
def test_a_forged_operation_is_refused(body, change, fault):
    body["ops"][0] |= change
    with refused(fault):
        verified(body)


def test_an_update_without_its_old_value_is_proven_but_not_inverted(body):
    whole = verified(body)
    del body["ops"][0]["prev"]
    bare = verified(body)
    assert (whole.inverted, bare.inverted) == (True, False)
    assert bare.changes == whole.changes


def test_the_action_comes_from_the_inversion_and_not_from_the_label(body):
    body["ops"][0]["action"], body["ops"][1]["action"] = "create", "update"
    assert [each[:2] for each in verified(body).changes] == [("update", OLD), ("create", NEW)]


def test_operations_that_cancel_out_report_nothing(body):
    body["ops"] += [op("create", f"{NOTES}/x", OTHER_CID), op("delete", f"{NOTES}/x")]
    assert [each.path for each in verified(body).changes] == [OLD, NEW]


def test_without_prev_data_the_new_state_is_still_checked(body):
    body["prevData"] = None
    assert [each[:2] for each in verified(body).changes] == [("update", OLD), ("create", NEW)]
    body["ops"] = [op("delete", OLD)]
    with refused(Fault.BAD_OPS):
        verified(body)


def test_a_delete_that_the_nodes_cannot_show_is_refused():
    tree, _ = repo(notes(20))
    with refused(Fault.INCOMPLETE):
        verified(commit_body(tree.root, {}, [op("delete", OLD)], None))


def test_a_missing_record_or_commit_is_refused(body):
    (old, _), (new, _) = repo({}), repo(notes(1))
    with refused(Fault.INCOMPLETE):
        verified(commit_body(new.root, new.nodes, [op("create", OLD, new.values[OLD])], old.root))
    with refused(Fault.INCOMPLETE):
        verified(body | {"blocks": car(body["commit"].value[1:], {})})


def test_a_key_that_is_no_record_path_costs_only_itself():
    proof = verified(commit_between({}, {"no path": {}, NEW: {}}))
    assert ([each.path for each in proof.changes], proof.bad_paths) == ([NEW], ["no path"])


def test_holds_tells_an_emptied_collection_and_admits_what_it_cannot_see():
    rest = notes(300) | {"com.example.aa/1": {}}
    proof = verified(commit_between(rest | {"com.example.a/1": {}}, rest))
    assert (proof.holds("com.example.a"), proof.holds(NOTES)) == (False, True)
    assert verified(commit_between(rest, rest)).holds(NOTES) is None


def test_size_is_limited():
    assert len(verified(commit_between({}, notes(MAX_OPS))).changes) == MAX_OPS
    for records in (
        notes(MAX_OPS + 1),
        {path: record | {"a": bytes(800_000)} for path, record in notes(3).items()},
        dict.fromkeys(notes(20), bytes(1_000_000)),
    ):
        with refused(Fault.TOO_LARGE):
            verified(commit_between({}, records))


def sync(blocks):
    return open_sync(SyncFrame(DID, 1, "", "3zzzzzzzzzzzz", blocks))


def test_sync_gives_the_signed_rev_and_checks_the_did_and_size():
    assert sync(export_of({})).rev == REV
    assert not sync(export_of({}, secret=coincurve.PrivateKey(b"\x02" * 32))).signed_by(KEY)
    with refused(Fault.BAD_COMMIT):
        sync(export_of({}, did="did:plc:other"))
    with refused(Fault.TOO_LARGE):
        sync(export_of(notes(200)))
