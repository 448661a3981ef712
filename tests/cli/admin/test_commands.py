"""The operator's commands, against one running instance. Each test has accounts of its own."""

import base64
import json
import subprocess

import pytest
from confluent_kafka import Consumer, TopicPartition

from streams.simulator.server import Simulator
from tests.cli.running import Terminal, sentence
from tests.support.instance import STANDPIPE, Instance
from tests.support.kafka import produce

POST, LIKE = "app.bsky.feed.post", "app.bsky.feed.like"
HOSTILE = "[red]x[/red]\x1b]0;owned\x07"


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=5, pdses=3) as sim:
        yield sim


@pytest.fixture
def net(sim):
    return sim.network


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, sim):
    folder = tmp_path_factory.mktemp("commands")
    with Instance(folder, kafka, module_prefix, sim, admin_password="p:w") as app:
        yield app


def account(net, pds=0):
    records = {f"{POST}/a": {"text": "a"}, f"{POST}/b": {"text": "b"}}
    return net.create_account(pds=net.pdses[pds], records=records)


@pytest.fixture
def tracked(app, net):
    did = account(net)
    app.post("/admin/repos/add", {"dids": [did]})
    app.wait_for_truth([did])
    return did


def answer(app, *arguments, check=True):
    return json.loads(app.cli(*arguments, "--json", check=check).stdout)


def repo(app, did):
    return app.get(f"/admin/why/{did}")["repo"]


def test_add_takes_handles_and_a_file(app, net, tmp_path):
    first, second = account(net), account(net)
    (tmp_path / "dids.txt").write_bytes(f"\ufeff# ours\r\nat://{second}\r\n".encode())
    done = app.cli("add", f"@{net.truth(first).handle}", "--file", tmp_path / "dids.txt")
    assert done.stdout == "Added 2 repos.\n"
    app.wait_for_truth([first, second])


def test_remove_keeps_the_records_unless_it_purges(app, tracked):
    assert answer(app, "remove", tracked) == {"dids": [tracked], "purge": False}
    app.wait_for(lambda: not repo(app, tracked)["tracked"])
    assert len(app.fold().records[tracked]) == 2
    app.cli("remove", "--purge", tracked)
    app.wait_for(lambda: not app.fold().records[tracked])


@pytest.mark.parametrize("how", ["did", "host", "all"])
def test_resync_finds_a_change_whose_frame_was_lost(app, net, tracked, how):
    with net.frames("lost"):
        net.delete(tracked, f"{POST}/a")
    app.cli("resync", {"did": tracked, "host": f"--host={net.pdses[0].url}", "all": "--all"}[how])
    app.wait_for_truth([tracked])


def test_resync_refuses_a_repo_that_is_not_tracked(app):
    done = app.cli("resync", "did:plc:unknown", check=False)
    assert sentence(done).startswith("did:plc:unknown is not tracked")


def test_config_shows_and_changes_and_narrows_only_when_allowed(app, net, tracked):
    assert "--allow-narrowing" in sentence(
        app.cli("config", "set", "collections", LIKE, check=False)
    )
    changed = answer(app, "config", "set", "collections", LIKE, "--allow-narrowing")
    assert changed["scope"]["collections"] == [LIKE]
    app.wait_for_truth([tracked], [LIKE])
    assert f"Collections  {LIKE}\n" in app.cli("config").stdout
    assert "Collections  all\n" in app.cli("config", "set", "collections").stdout
    app.wait_for_truth([tracked])

    handle = net.truth(tracked).handle
    assert answer(app, "config", "add", "excludes", handle)["scope"]["excludes"] == [tracked]
    assert "not-a-pattern" in sentence(
        app.cli("config", "add", "signals", "not-a-pattern", check=False)
    )


def test_a_paused_backfill_waits_and_why_says_so(app, net):
    did = account(net)
    assert app.cli("pause", "backfill").stdout == "Paused: backfill.\n"
    app.wait_for(lambda: app.metric("standpipe_paused", activity="backfill"))
    app.post("/admin/repos/add", {"dids": [did]})
    app.wait_for(lambda: "operator" in app.http.get(f"/admin/why/{did}").text)
    assert "operator" in app.cli("why", did).stdout
    assert not net.requests("getRepo", did=did)
    assert answer(app, "resume")["paused"] == []
    app.wait_for_truth([did])


def test_status_and_repos_report_what_is_tracked(app, net, tracked):
    status = answer(app, "status")
    assert status["healthy"]
    assert status["repos"]["tracked"] >= 1
    assert f"{net.relay.url}: " in app.cli("status").stdout
    row = next(row for row in app.cli("repos").stdout.splitlines() if tracked in row)
    assert row.split() == [tracked, net.truth(tracked).handle, "active", "2"]


def test_why_takes_a_handle_or_a_records_uri(app, net, tracked):
    assert answer(app, "why", net.truth(tracked).handle)["repo"]["did"] == tracked
    shown = app.cli("why", f"at://{tracked}/{POST}/a").stdout
    assert net.truth(tracked).rev in shown
    assert "syncing" in shown
    assert "is not tracked" in sentence(app.cli("why", "did:plc:unknown", check=False))


def test_a_banned_host_is_listed_and_gets_no_request_until_it_is_unbanned(app, net):
    did, pds = account(net, pds=1), net.pdses[1]
    app.cli("ban", pds.url, "--for", "1h")
    app.wait_for(lambda: app.get("/admin/hosts", troubled="true")["items"])
    app.post("/admin/repos/add", {"dids": [did]})
    app.wait_for(lambda: did in app.http.get("/admin/queues/retry").text)
    assert did in app.cli("repos", "--queue=retry").stdout
    assert app.cli("hosts", "--troubled").stdout.splitlines()[1].split()[:2] == [pds.url, "banned"]
    assert not pds.requests
    app.cli("unban", pds.url)
    app.wait_for_truth([did])
    assert answer(app, "hosts", "--troubled") == []


def test_what_a_host_says_stays_text_on_a_terminal_and_in_the_log(app, net):
    did = account(net, pds=2)
    for method in ("getRepo", "getRecord", "getBlocks"):
        net.fault(net.pdses[2], "status", method=method, status=400, error=HOSTILE)
    app.post("/admin/repos/add", {"dids": [did]})
    app.wait_for(lambda: "owned" in app.http.get(f"/admin/why/{did}").text)
    with Terminal(["why", did, "--admin-password=p:w"], app.env) as terminal:
        assert terminal.exit_code() == 0
        assert "[red]x[/red]" in terminal.text()
        assert "\x1b]" not in terminal.raw() + app.log()
    net.clear_faults()


def test_verify_lists_differences_exits_by_them_and_repairs(app, net, tracked):
    assert app.cli("verify", tracked).stdout.startswith(f"{tracked}: the same, 2 records")
    with net.frames("lost"):
        net.write(tracked, {f"{POST}/a": None, f"{POST}/b": {"n": 1}, f"{POST}/c": {"n": 2}})
    done = app.cli("verify", tracked, "--repair", "--settle=0.1", "--json", check=False)
    (comparison,) = json.loads(done.stdout)
    assert (done.returncode, comparison["result"]) == (1, "differs")
    assert {each["path"][-1]: each["problem"] for each in comparison["differences"]} == {
        "a": "in the topic, but not in the repo",
        "b": "the topic has another version",
        "c": "missing from the topic",
    }
    app.wait_for_truth([tracked])


def test_verify_samples_and_never_calls_the_unchecked_the_same(app, net, tracked):
    assert [each["result"] for each in answer(app, "verify", "--sample=1")] == ["same"]
    fault = net.fault(net.pdses[0], "forged", method="getRepo", did=tracked)
    done = app.cli("verify", tracked, account(net), check=False)
    fault.clear()
    assert done.returncode == 3
    assert "is not signed by the key" in done.stdout
    assert "it is not tracked" in done.stdout


def test_replay_rewinds_a_group_unless_it_is_a_dry_run(app, tracked):
    topic, group = app.topic("events"), app.prefix + "mine"
    ends = {record.partition: record.offset + 1 for record in app.read("events")}
    consumer = Consumer({"bootstrap.servers": app.broker, "group.id": group})
    places = [TopicPartition(topic, number, end) for number, end in ends.items()]
    consumer.commit(offsets=places, asynchronous=False)

    def committed():
        return {each.partition: each.offset for each in consumer.committed(places, 30)}

    planned = answer(app, "replay", "group", group, "--since=1h", "--dry-run")
    assert planned["messages"] >= 4
    assert committed() == ends
    assert app.cli("replay", "group", group, "--from-start").stdout.startswith("Rewound group")
    assert set(committed().values()) == {0}
    consumer.close()


def test_replaying_frames_repeats_no_event(app, net, tracked):
    net.create(tracked)
    app.wait_for_truth([tracked])
    assert answer(app, "replay", "frames", "--from-start")["messages"] >= 1
    net.create(tracked)
    app.wait_for_truth([tracked])


def test_dead_letters_are_listed_shown_and_redriven(app):
    payload, did = b"\xff" + HOSTILE.encode(), "did:plc:deadletter"

    def letters():
        return app.get("/admin/dead-letters", subject=did)["items"]

    produce(app.broker, app.topic("heads"), [(did.encode(), payload)])
    (letter,) = app.wait_for(letters)
    assert answer(app, "dead-letters", "list", "--subject", did) == [letter]
    assert letter["reason"] in app.cli("dead-letters", "list").stdout

    shown = app.cli("dead-letters", "show", letter["id"]).stdout
    assert r"\xff[red]x[/red]\x1b]0;owned" in shown
    assert base64.b64decode(answer(app, "dead-letters", "show", letter["id"])["payload"]) == payload
    command = ["dead-letters", "show", str(letter["id"]), "--payload", "--admin-password=p:w"]
    assert subprocess.check_output([*STANDPIPE, *command], env=app.env) == payload

    done = app.cli("dead-letters", "redrive", letter["id"])
    assert done.stdout == "Resent 1 input, resynced 0 repos and skipped 0 letters.\n"
    app.wait_for(lambda: len(letters()) == 2)


def test_a_wrong_password_is_named(app):
    done = app.cli("status", "--admin-password=other", check=False)
    assert sentence(done) == f"The gateway at {app.url} refused the admin password."
