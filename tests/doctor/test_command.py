"""`standpipe doctor` as a user runs it. Every host that it is pointed at is the test's own."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from streams.broker.ports import free_port
from streams.runtime.kafka import provision
from streams.settings import Settings
from streams.simulator.network import Network
from streams.simulator.server import Simulator
from tests.e2e.private_internet import private_internet
from tests.support.instance import STANDPIPE, check_local, environment, flags, network_settings
from tests.support.kafka import admin, create_topic


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=5, jetstreams=1) as sim:
        yield sim


@pytest.fixture
def doctor(tmp_path, sim):
    def run(*arguments, env=None, **settings):
        usual = {"data_dir": tmp_path / "data", "bind": f"127.0.0.1:{free_port()}"}
        settings = network_settings(sim) | usual | settings
        check_local(settings)
        command = [*STANDPIPE, "doctor", *arguments, *flags(settings)]
        variables = environment(tmp_path, **(env or {}))
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)

    return run


def findings(done, severity):
    """The message and remedy of each check that has this result."""
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if report["can_work"] else 1, "")
    assert all(each["remedy"] for each in report["findings"] if each["severity"] != "ok")
    return {
        each["check"]: f"{each['message']} {each['remedy']}"
        for each in report["findings"]
        if each["severity"] == severity
    }


def closed():
    return f"127.0.0.1:{free_port()}"


def test_a_first_run_is_checked_with_nothing_made(doctor, tmp_path):
    done = doctor(full_network=True, database=tmp_path / "data" / "app.db")
    assert done.returncode == 0, done.stdout + done.stderr
    for words in ("Java 17", "run Kafka", "opens its stream", "lists its repos", "will make"):
        assert words in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Standpipe can work")
    assert list(tmp_path.iterdir()) == []


def test_a_broker_is_checked_with_no_topic_made(doctor, kafka, prefix, sim):
    jetstream = sim.network.jetstreams[0].url
    done = doctor(
        "--json", broker=kafka, topic_prefix=prefix, app="com.example.*", jetstream=jetstream
    )
    assert findings(done, "failure") == {}
    assert findings(done, "ok").keys() >= {
        *("login", "broker", "rights", "transactions", "topics", "replication", "offsets"),
        *("jetstream", "directory", "plc", "dns", "clock"),
    }
    assert not [name for name in admin(kafka).list_topics(timeout=60).topics if prefix in name]


def test_a_worker_needs_its_topics_and_a_run_refuses_one_that_is_unfit(doctor, kafka, prefix):
    options = {"broker": kafka, "topic_prefix": prefix}
    failed = findings(doctor("repos", "--json", **options), "failure")
    assert list(failed) == ["topics"]
    assert "Run `standpipe topics apply`" in failed["topics"]
    create_topic(kafka, prefix + "events", 4, {"cleanup.policy": "delete"})
    assert "cleanup.policy=delete" in findings(doctor("--json", **options), "failure")["topics"]


def test_a_worker_is_checked_against_the_sources_that_kafka_holds(doctor, kafka, prefix, sim):
    options = {"broker": kafka, "topic_prefix": prefix, "partitions": "repos=1,hosts=1,identity=1"}
    gone = f"http://{closed()}"
    apply = [*STANDPIPE, "apply", *flags(network_settings(sim) | options | {"relay": gone})]
    subprocess.run(apply, check=True, capture_output=True)
    failed = findings(doctor("firehose", "--json", **options), "failure")
    assert list(failed) == ["source"]
    assert gone in failed["source"]
    assert asyncio.run(provision.plan(Settings(**options))).changes == []


def test_each_thing_that_is_wrong_is_named_at_once(doctor, tmp_path, sim):
    (tmp_path / "file").touch()
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE records (x)")
    done = doctor(
        "--json",
        broker=closed(),
        relay=[sim.network.relay.url, f"http://{closed()}"],
        plc=f"http://{closed()}",
        handle_resolver=f"http://{closed()}",
        data_dir=tmp_path / "file" / "data",
        bind=sim.network.relay.url.removeprefix("http://"),
        database=tmp_path / "theirs.db",
    )
    failed = findings(done, "failure")
    assert failed.keys() == {"broker", "plc", "disk", "port", "database"}
    assert "connection refused" in failed["broker"]
    assert "`records` that Standpipe did not make" in failed["database"]
    assert findings(done, "warning").keys() >= {"source", "dns"}


@pytest.mark.slow
async def test_dns_is_asked_when_no_service_resolves_handles(doctor, tmp_path):
    net = Network(seed=3)
    settings = network_settings(SimpleNamespace(network=net)) | {"handle_resolver": None}
    async with private_internet(net, tmp_path, {}) as (variables, names):
        done = await asyncio.to_thread(doctor, "--json", env=variables, **settings)
        assert findings(done, "ok").keys() >= {"source", "plc", "dns"}
        assert (f"_atproto.{net.plc.hostname}", "TXT") in names.asked

        names.datagram_received = lambda *_: None
        settings |= {
            "request_timeout": 0.2,
            "relay": f"http://{closed()}",
            "plc": f"http://{closed()}",
        }
        done = await asyncio.to_thread(doctor, "--json", env=variables, **settings)
        assert "DNS does not answer" in findings(done, "warning")["dns"]
