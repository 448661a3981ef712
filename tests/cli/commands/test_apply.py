"""`standpipe apply` and `standpipe topics`, on real Kafka with no workers."""

import json
import shlex
from contextlib import closing

import pytest

from streams.simulator.server import Simulator
from tests.cli.running import sentence, standpipe
from tests.support.instance import Workers, flags
from tests.support.kafka import admin, produce


def orders(site, count):
    """The first `count` commands about single repos, once there are that many."""

    def found():
        keyed = [record.json() for record in site.read("repos-commands") if record.key]
        return len(keyed) >= count and keyed

    return sorted((order["type"], order["did"]) for order in site.wait_for(found))


def test_a_handle_that_stops_resolving_keeps_its_repo_and_a_new_one_is_refused(
    tmp_path, kafka, prefix
):
    with Simulator() as sim:
        net = sim.network
        did, other = net.populate(2)
        handle = net.truth(did).handle
        with Workers(tmp_path, kafka, prefix, sim, roles=(), did=f"@{handle.upper()}") as site:
            assert orders(site, 1) == [("track", did)]

            net.set_down(net.resolver, True)
            assert f"{handle} ({did})" in site.apply(did=[handle, other]).stderr
            assert orders(site, 2) == sorted([("track", did), ("track", other)])

            net.set_down(net.resolver, False)
            done = site.cli("apply", *flags(site.settings), "--did=nobody.sim.test", check=False)
            assert sentence(done).startswith("--did names nobody.sim.test, which does not resolve")


def test_a_worker_that_is_told_to_wait_outlasts_missing_topics(tmp_path, kafka, prefix):
    with closing(Workers(tmp_path, kafka, prefix, roles=(), env={"STANDPIPE_WAIT": "200"})) as site:
        worker = site.add("identity")
        site.wait_for(lambda: "Waiting up to 200 s: Topic" in site.log())
        site.apply()
        site.wait_for(lambda: "owns partitions [0]" in site.log())
        assert worker.stop() == 0


@pytest.mark.slow
def test_a_file_of_100_000_dids_is_sent_once_and_then_only_its_edits(tmp_path, kafka, prefix):
    dids = [f"did:plc:{number:024}" for number in range(100_000)]
    file = tmp_path / "dids.txt"
    file.write_text("\n".join(dids))
    with Workers(tmp_path, kafka, prefix, roles=(), dids_file=file) as site:
        assert orders(site, 100_000) == [("track", did) for did in dids]
        file.write_text("\n".join([*dids[1:], "did:plc:new"]))
        site.apply()
        assert orders(site, 100_002)[100_000:] == [("track", "did:plc:new"), ("untrack", dids[0])]


def test_left_out_options_are_warned_of_and_only_a_real_loss_is_refused(tmp_path, kafka, prefix):
    scope = {"signal": "app.bsky.*", "collection": "app.bsky.*"}
    kept, other = (f"at://did:plc:a/{c}/1".encode() for c in ("app.bsky.feed.post", "a.b.c"))
    with Workers(tmp_path, kafka, prefix, roles=(), **scope) as site:
        produce(kafka, site.topic("events"), [(kept, b"{}"), (other, b"{}")])
        said = site.apply(signal=None, collection=None).stderr
        assert "leaves out --signal app.bsky.* and --collection app.bsky.*" in said
        refused = site.cli("apply", *flags(site.settings | scope), check=False)
        assert "--allow-narrowing" in sentence(refused)

        produce(kafka, site.topic("events"), [(other, None)])
        assert "mode signal (app.bsky.*), collections app.bsky.*" in site.apply(**scope).stderr


def test_unwanted_frames_are_dropped_once_no_older_worker_is_left(tmp_path, kafka, prefix):
    key, old = b"worker/repos/a", b'{"role":"repos","worker":"a","url":"","partitions":2}'
    with closing(Workers(tmp_path, kafka, prefix, roles=())) as site:

        def drops():
            *_, last = (each for each in site.read("config") if each.key == b"config")
            return last.json()["drop_unwanted"]

        site.cli("topics", "apply")
        produce(kafka, site.topic("owners"), [(key, old)])
        assert "another `standpipe apply`" in site.apply(partitions=None).stderr
        assert not drops()
        produce(kafka, site.topic("owners"), [(key, None)])
        assert "another `standpipe apply`" not in site.apply().stderr
        assert drops()


def test_topics_are_planned_then_applied_and_a_changed_count_is_refused(tmp_path, kafka, prefix):
    def topics(*arguments):
        return standpipe(
            tmp_path, "topics", *arguments, "--broker", kafka, "--topic-prefix", prefix
        )

    def existing():
        found = admin(kafka).list_topics(timeout=30).topics
        return {name: len(each.partitions) for name, each in found.items() if prefix in name}

    assert f"create {prefix}events: 3 partitions" in topics("plan", "--partitions=repos=3").stdout
    assert existing() == {}

    made = json.loads(topics("apply", "--partitions=repos=3", "--json").stdout)
    assert {change["topic"] for change in made["changes"]} == set(existing())
    assert existing()[f"{prefix}events"] == 3
    assert topics("plan", "--partitions=repos=3").stdout == "The topics are as they should be.\n"

    assert "partitions" in sentence(topics("apply", "--partitions=repos=5"))
    assert existing()[f"{prefix}events"] == 3


def test_acls_are_listed_for_people_scripts_and_kafkas_own_tool(tmp_path):
    def acls(*arguments):
        return standpipe(tmp_path, "topics", "acls", "--topic-prefix=x.", *arguments).stdout

    def writes_events(role):
        return any(a["name"] == "x.events" and "Write" in a["operations"] for a in listed[role])

    listed = json.loads(acls("--json"))
    assert writes_events("repos")
    assert not writes_events("hosts")
    assert len(acls("repos").splitlines()) == 1 + len(listed["repos"])
    commands = [shlex.split(line) for line in acls("repos", "--commands=sp-{role}").splitlines()]
    assert len(commands) == len(listed["repos"])
    assert all("User:sp-repos" in command for command in commands)
