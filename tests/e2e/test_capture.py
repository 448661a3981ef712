"""`standpipe run` against traffic recorded from the reference PDS."""

import pytest

from tests.support.capture import DIDS, EXPECTED, RecordedPds
from tests.support.instance import Instance
from tests.support.waiting import wait_until

# Sequence numbers from steps.json.
FIRST_RECORDS_WRITTEN = 73
BEFORE_JUDYS_RESTORE = 229
AFTER_JUDYS_RESTORE = 233


@pytest.fixture
def pds():
    with RecordedPds() as pds:
        yield pds


@pytest.fixture
def standpipe(pds, tmp_path, kafka, prefix):
    services = {"relay": pds.url, "plc": pds.url, "handle_resolver": pds.url}
    # The default grace: with a short one, a frame that is merely late could cost an export.
    return Instance(tmp_path, kafka, prefix, full_network=True, grace=None, **services)


def cids(fold, did):
    return {path: cid for path, (cid, _) in fold.records[did].items()}


def wrong_accounts(fold, names):
    """Those that differ from what the PDS itself said at the end of the recording."""

    def right(did):
        account, identity = EXPECTED[did], fold.identities.get(did, {})
        records = {
            path: (cid, account["values"][path])
            for path, cid in account["records"].items()
            if account["status"] != "deleted"
        }
        return (
            fold.records[did] == records
            and identity.get("status") == account["status"]
            and identity["is_active"] == account["active"]
            and (identity["handle"] == account["handle"] or not account["active"])
        )

    return [name for name in names if not right(DIDS[name])]


def assert_ends_right(app, names):
    try:
        wait_until(lambda: not wrong_accounts(app.fold(), names), 120)
    finally:
        assert wrong_accounts(app.fold(), names) == []
    assert app.fold().violations == []
    assert app.dead_letters() == []


def test_all_ten_accounts_end_right_when_followed_live(pds, standpipe):
    judy = DIDS["judy"]
    pds.play(FIRST_RECORDS_WRITTEN)
    with standpipe as app:
        wait_until(lambda: app.fold().synced.keys() == EXPECTED.keys(), 120, "ten backfills")
        assert all(cids(app.fold(), did) == pds.cids(did) for did in EXPECTED)

        for position in (BEFORE_JUDYS_RESTORE, AFTER_JUDYS_RESTORE):
            pds.play(position)
            wait_until(lambda: cids(app.fold(), judy) == pds.cids(judy), 120, f"judy at {position}")

        pds.play()
        assert_ends_right(app, DIDS)

    fetched_again = [EXPECTED[did]["name"] for did, count in pds.exports.items() if count > 1]
    assert fetched_again == ["judy"], "commits alone must carry every other account"


def test_active_accounts_end_right_from_their_exports_alone(pds, standpipe):
    pds.play()
    with standpipe as app:
        assert_ends_right(app, [each["name"] for each in EXPECTED.values() if each["active"]])
        assert all(EXPECTED[did]["active"] for did, held in app.fold().records.items() if held)
