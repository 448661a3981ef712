"""Each route, against every role."""

import base64
import json
import sqlite3
import subprocess
import sys
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streams.messages import FRAME_FORMAT, FRAME_HINT, FRAME_SOURCE, DeadLetter, Hint
from tests.support.instance import Instance
from tests.support.kafka import produce
from tests.support.shared import ROOT

XRPC = "/xrpc/com.atproto.sync."
POST, RARE, RARER = "app.bsky.feed.post", "com.example.rare", "com.example.rarer"
NOBODY = "did:plc:" + "z" * 24


def every(app, path, field="items", **params):
    found, cursor = [], ""
    while cursor is not None:
        page = app.get(path, cursor=cursor, **params)
        assert len(page[field]) <= params.get("limit", 500)
        found += page[field]
        cursor = page.get("cursor")
    return found


def dids(items):
    return sorted(item["did"] for item in items)


def repo(app, did):
    return app.get(f"/admin/why/{did}")["repo"]


def new_account(app, net, *collections):
    did = net.create_account()
    for collection in collections:
        net.create(did, collection)
    app.wait_for_truth()
    return did


def test_taps_routes_answer_in_taps_shapes(app, net):
    net.create(net.dids[0])
    app.wait_for_truth()
    truth = net.truth(net.dids[0])
    assert app.get("/health") == app.get("/ready") == {"status": "ok"}
    assert app.get(f"/info/{truth.did}") == {
        "did": truth.did,
        "handle": truth.handle,
        "state": "active",
        "rev": truth.rev,
        "error": "",
        "retries": 0,
        "records": len(truth.records),
    }
    assert app.http.get(f"/info/{NOBODY}").status_code == 404
    records = sum(len(net.truth(did).records) for did in net.dids)
    assert app.get("/stats/repo-count") == {"repo_count": len(net.dids)}
    assert app.get("/stats/record-count") == {"record_count": records}
    assert app.get("/stats/resync-buffer") == {"resync_buffer": 0}
    assert app.get("/stats/cursors") == {"firehose": net.relay.log.seq, "list_repos": ""}
    deliverable = [event for event in app.events() if event["type"] != "synced"]
    assert app.get("/stats/outbox-buffer") == {"outbox_buffer": len(deliverable)}


def test_an_unlisted_repo_is_resolved_added_and_removed(app, net):
    did = net.create_account(listed=False, records=3)
    assert app.get(f"/resolve/{did}") == net.document(did)
    assert app.http.get(f"/resolve/{NOBODY}").status_code == 404
    fault = net.fault(net.plc, "status", did=NOBODY, status=500)
    assert app.http.get(f"/resolve/{NOBODY}").status_code == 503
    fault.clear()
    assert "standpipe add" in app.http.get(f"/admin/why/{did}").json()["message"]

    assert app.post("/repos/add", {"dids": [did]}) is None
    app.wait_for_truth()
    app.post("/repos/remove", {"dids": [did, NOBODY]})
    app.wait_for(lambda: app.http.get(f"/info/{did}").status_code == 404)
    assert (
        app.http.get(XRPC + "getRepoStatus", params={"did": did}).json()["error"] == "RepoNotFound"
    )
    assert len(app.fold().records[did]) == 3
    app.post("/admin/repos/remove", {"dids": [did], "purge": True})
    app.wait_for(lambda: not app.fold().records.get(did))
    assert app.post("/admin/repos/add", {"dids": [did, did]}) == {"count": 1}
    app.wait_for_truth()


def test_the_directory_lists_each_active_repo_once_across_pages(app, net):
    both, one, hidden = (new_account(app, net, *has) for has in ([RARE, RARER], [RARER], [RARE]))
    net.deactivate(hidden)
    app.wait_for_truth()
    path = XRPC + "listReposByCollection"
    assert dids(every(app, path, "repos", collection=[RARE, RARER], limit=1)) == sorted([both, one])
    posters = [did for did in net.dids if POST in net.truth(did).collections]
    assert dids(every(app, path, "repos", collection=POST, limit=3)) == sorted(posters)
    assert app.get(path, collection="com.example.none") == {"repos": []}

    listed = {entry["did"]: entry for entry in every(app, XRPC + "listRepos", "repos", limit=5)}
    truth = net.truth(both)
    assert listed.keys() == set(net.dids)
    assert listed[both] == {"did": both, "head": truth.commit, "rev": truth.rev, "active": True}
    assert app.get(XRPC + "getRepoStatus", did=both) == {
        "did": both,
        "active": True,
        "rev": truth.rev,
    }
    inactive = {"did": hidden, "active": False, "status": "deactivated"}
    assert app.get(XRPC + "getRepoStatus", did=hidden) == inactive
    beyond = base64.urlsafe_b64encode(b"99:").decode()
    assert app.http.get(XRPC + "listRepos", params={"cursor": beyond}).status_code == 400
    net.activate(hidden)
    app.wait_for_truth()


def test_why_and_the_lists_explain_a_repo_that_waits_for_a_banned_host(app, net):
    truth = net.truth(net.dids[0])
    app.post("/admin/hosts/ban", {"host": truth.pds})
    [host] = app.wait_for(lambda: every(app, "/admin/hosts", troubled=True))
    assert (host["host"], host["state"], host["banned_by_hand"]) == (truth.pds, "banned", True)
    assert app.get("/admin/status")["troubled_hosts"][0]["host"] == truth.pds

    app.post("/admin/resync", {"dids": [truth.did]})
    app.wait_for(lambda: dids(every(app, "/admin/queues/retry")) == [truth.did])
    assert dids(every(app, "/admin/queues/resync")) == [truth.did]
    assert dids(every(app, "/admin/repos", state="desynchronized")) == [truth.did]
    for name in (truth.did, f"@{truth.handle.upper()}", f"at://{truth.did}/{POST}/a"):
        why = app.get(f"/admin/why/{name}")
        assert why["repo"]["did"] == truth.did
        assert f"{truth.pds}, is banned" in why["summary"]

    app.post("/admin/hosts/unban", {"host": truth.pds})
    app.wait_for(
        lambda: dids(every(app, "/admin/repos", state="active", limit=4)) == sorted(net.dids)
    )


def test_a_host_or_everything_is_resynced_and_nothing_is_repeated(app, net):
    pds = net.pdses[1].url
    for order, expected in [
        ({"host": pds}, {did for did in net.dids if net.truth(did).pds == pds}),
        ({"all": True}, set(net.dids)),
    ]:
        net.forget_requests()
        app.post("/admin/resync", order)
        app.wait_for(lambda: {each.did for each in net.requests("getRepo")} == expected)  # noqa: B023
        app.wait_for(lambda: not app.get("/admin/status")["repos"]["queues"]["resync"])
    app.wait_for_truth()


def test_the_configuration_changes_and_narrowing_needs_the_flag(app, net):
    before = app.get("/admin/config")
    refused = app.http.patch("/admin/config", json={"collections": [POST]})
    assert (refused.status_code, app.get("/admin/config")) == (409, before)
    after = app.http.patch("/admin/config", json={"collections": [POST], "allow_narrowing": True})
    assert after.json()["version"] == before["version"] + 1
    app.wait_for_truth(collections=[POST])
    app.http.patch("/admin/config", json={"collections": {"remove": [POST]}}).raise_for_status()
    app.wait_for_truth()


def test_the_firehose_is_paused_and_resumed(app, net):
    def source():
        return app.get("/admin/sources")["items"][0]

    assert app.post("/admin/pause", {"activities": ["firehose"]})["paused"] == ["firehose"]
    app.wait_for(lambda: source()["state"] == "paused")
    assert app.healthy()
    net.create(net.dids[1])
    assert app.post("/admin/resume", {"activities": ["firehose", "crawl"]})["paused"] == []
    app.wait_for_truth()
    assert (source()["cursor"], source()["state"]) == (net.relay.log.seq, "connected")
    assert {each["host"] for each in app.get("/admin/sources")["listings"]} == {net.relay.url}
    assert net.relay.url in {each["host"] for each in every(app, "/admin/listings", limit=1)}


def test_a_refused_frame_is_listed_shown_and_refused_again_when_redriven(app, net):
    did = net.dids[2]
    forged = net.forge(did, "tampered-block")
    [letter] = app.wait_for(lambda: every(app, "/admin/dead-letters", subject=did))
    real = next(iter(net.truth(did).cids))
    app.wait_for(lambda: repo(app, did)["state"] == "active")
    for path, verdict in {forged: "refused", real: "in-topic", forged[:-1]: "not-in-repo"}.items():
        assert app.get(f"/admin/why/at://{did}/{path}")["record"]["verdict"] == verdict
    [group] = app.get("/admin/failures/dead-letters")["groups"]
    assert (group["count"], group["examples"]) == (1, [letter])
    link = f"https://bsky.app/profile/{net.truth(did).handle}/post/{forged.partition('/')[2]}"
    assert "was refused" in app.cli("why", link).stdout
    whole = app.get(f"/admin/dead-letters/{letter['id']}")
    assert base64.b64decode(whole["payload"]) == net.relay.log.frames[-1][1]
    assert (whole["topic"], whole["key"]) == ("frames", did)
    assert app.get(f"/admin/why/{did}")["dead_letters"] == [letter]
    assert app.http.get("/admin/dead-letters/999999").status_code == 404

    path, frames = "/admin/dead-letters/redrive", len(app.read("frames"))
    assert app.http.post(path, json={"ids": [letter["id"], 999999]}).status_code == 404
    assert app.post(path, {"subject": did, "dry_run": True})["resent"] == 1
    assert len(app.read("frames")) == frames
    assert app.post(path, {"ids": [letter["id"]]})["resent"] == 1
    app.wait_for(lambda: len(every(app, "/admin/dead-letters", subject=did)) == 2)
    app.wait_for_truth()


def test_dead_letters_are_paged_newest_first_and_one_with_no_input_means_a_resync(app, net):
    did = net.dids[3]
    letters = [
        DeadLetter(role="many", reason=f"r{n % 200}", detail=str(n), subject="a source", at=n)
        for n in range(600)
    ]
    letters[0].subject = did
    produce(
        app.broker, app.topic("dead-letters"), [("k", "?"), *(("k", x.encode()) for x in letters)]
    )
    paged = every(app, "/admin/dead-letters", role="many", limit=250)
    assert [int(each["detail"]) for each in paged] == list(reversed(range(600)))
    rare = every(app, "/admin/dead-letters", reason="r0", limit=2)
    assert [each["detail"] for each in rare] == ["400", "200", "0"]

    net.forget_requests()
    done = app.post("/admin/dead-letters/redrive", {"reason": "r0"})
    assert done == {"resent": 0, "resynced": 1, "skipped": 2, "dry_run": False}
    app.wait_for(lambda: net.requests("getRepo", did=did) and repo(app, did)["state"] == "active")


def test_frames_and_listings_run_through_again_without_repeating_an_event(app, net):
    def changes():
        return [event for event in app.events() if event["type"] != "synced"]

    since = time.time()
    net.create(net.dids[4])
    app.wait_for_truth()
    assert app.post("/admin/replay", {"target": "frames", "since": since})["messages"] == 1
    before = changes()
    for target in ("frames", "discovered"):
        stored = len(app.read(target))
        count = app.post("/admin/replay", {"target": target, "dry_run": True})["messages"]
        assert count > 0
        assert len(app.read(target)) == stored
        for _ in range(2):  # the second does not copy the first's copies
            assert app.post("/admin/replay", {"target": target})["messages"] == count
        assert sum("replayed" in each.headers for each in app.read(target)) >= 2 * count
    for did in net.dids[:12]:  # behind the copies, in every partition
        net.create(did)
    app.wait_for_truth()
    assert len(changes()) == len(before) + 12


def test_a_hint_is_replayed_as_a_hint_and_yields_nothing_by_itself(app, net):
    did, since, before = net.dids[5], time.time(), app.events()
    hint = Hint(did=did, kind="commit", paths=[f"{POST}/invented"]).encode()
    headers = dict([FRAME_FORMAT, FRAME_HINT, (FRAME_SOURCE, b"https://jetstream.example.com")])
    produce(app.broker, app.topic("frames"), [(did, hint)], headers=headers)
    assert app.post("/admin/replay", {"target": "frames", "since": since})["messages"] == 1
    [_, copy] = [each for each in app.read("frames") if each.value == hint]
    assert set(copy.headers) == {*headers, "replayed"}
    net.create(did)
    app.wait_for_truth()
    assert len(app.events()) == len(before) + 1


def test_status_and_metrics_cover_every_role(app, net):
    app.wait_for(lambda: app.get("/admin/status")["history"])
    app.wait_for(lambda: not app.get("/admin/status")["problems"], 30)
    status = app.get("/admin/status")
    assert (status["healthy"], status["problems"], status["config"]["mode"]) == (True, [], "full")
    assert (status["backfill"]["done"], status["backfill"]["remaining"]) == (len(net.dids), 0)
    families = list(text_string_to_metric_families(app.http.get("/metrics").text))
    series = [(s.name, *sorted(s.labels.items())) for family in families for s in family.samples]
    assert len(series) == len(set(series))
    roles = {s.labels["role"] for family in families for s in family.samples}
    assert roles == {"firehose", "hosts", "identity", "repos", "gateway"}


def test_the_sqlite_example_mirrors_the_network_and_catches_up_later(app, net, tmp_path):
    def mirrored():
        script, path = ROOT / "examples" / "sqlite_mirror.py", tmp_path / "mirror.db"
        env = app.env | {"STANDPIPE_TOPIC_PREFIX": app.prefix}
        subprocess.run([sys.executable, script, app.broker, path, "--once"], env=env, check=True)
        rows = sqlite3.connect(path).execute("SELECT uri, cid, json FROM records")
        return {uri: (cid, json.loads(value)) for uri, cid, value in rows}

    def truth():
        return {
            f"at://{did}/{path}": tuple(record)
            for did in net.dids
            for path, record in net.truth(did).records.items()
        }

    assert mirrored() == truth()
    net.delete(net.dids[0], next(iter(net.truth(net.dids[0]).cids)))
    net.create(net.dids[0])
    app.wait_for_truth()
    assert mirrored() == truth()


@pytest.mark.slow
def test_another_standpipe_takes_its_candidates_from_this_one(app, net, network, prefix, tmp_path):
    wanted = new_account(app, net, "com.example.chained")
    settings = {"relay": app.url, "signal": "com.example.chained"}
    with Instance(tmp_path, app.broker, prefix, network, **settings) as second:
        second.wait_for_truth([wanted])
        assert second.get("/stats/repo-count") == {"repo_count": 1}


def test_with_a_role_down_only_the_routes_that_need_it_answer_503(app, net):
    did, worker = net.dids[0], app.worker("repos")
    worker.kill()
    try:
        needy = [f"/info/{did}", f"/admin/why/{did}", "/admin/repos", XRPC + "listRepos", "/health"]
        for path in needy:
            response = app.http.get(path)
            assert (response.status_code, "repos" in response.json()["message"]) == (503, True)
        for path in ["/ready", "/admin/config", "/admin/hosts", f"/resolve/{did}", "/metrics"]:
            assert app.http.get(path).status_code == 200
        app.post("/repos/add", {"dids": [did]})
        status = app.get("/admin/status")
        assert (status["healthy"], status["repos"], len(status["sources"])) == (False, None, 1)
    finally:
        worker.start()
    app.wait_healthy()
    app.wait_for(lambda: repo(app, did)["by_hand"])
