"""Prometheus scrapes one run with faults in both ways, as if it were two deployments."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from streams import metrics
from streams.simulator.data.records import LIKE, POST
from streams.simulator.server import Simulator
from tests.docs.pages import RUNBOOK
from tests.monitoring.files import ALERTS, PANELS, panel_queries, series_of
from tests.monitoring.prometheus import Prometheus
from tests.support.instance import Instance
from tests.support.kafka import admin

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

DEPLOYMENTS = ("gathered", "separate")
both_ways = pytest.mark.parametrize("deployment", DEPLOYMENTS)


@contextmanager
def webhook_that_fails_once():
    statuses = iter([500])

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(next(statuses, 204))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def scrape_config(app):
    def target(url, **labels):
        return {"targets": [url.removeprefix("http://")], "labels": labels}

    workers = [each for each in app.workers() if not each.name.startswith("gateway")]
    own = {"source_labels": ["component"], "regex": "gateway", "replacement": ""}
    return {
        "job_name": "standpipe",
        "static_configs": [
            target(app.url, deployment="gathered"),
            target(app.url, deployment="separate", component="gateway"),
            *(
                target(each.url, deployment="separate", component=each.name.split("-")[0])
                for each in workers
            ),
        ],
        # Of the second scrape of the gateway, keep what it would expose if it did not gather.
        "metric_relabel_configs": [
            {
                "action": "drop",
                "source_labels": ["component", "worker"],
                "regex": "gateway;(firehose|hosts|identity|repos|database)-.*",
            },
            own | {"target_label": "role"},
            own | {"target_label": "worker"},
        ],
    }


def wait_scraped(run, query):
    """Wait until both deployments give `query` a value above zero."""
    both = f"count(group by (deployment) (({query}) > 0)) == {len(DEPLOYMENTS)}"
    run.app.wait_for(lambda: run.prometheus.now(both), what=query)


def spoil_hosts(run):
    net, app = run.network, run.app
    pds = net.pdses[0]
    app.post("/admin/pause", {"activities": ["backfill"]})
    wait_scraped(run, "standpipe_paused")
    limited, refused, corrupt = (
        net.create_account(pds=pds, records={f"{POST}/a": {"text": "hello"}}) for _ in range(3)
    )
    net.fault(pds, "status", method="getRepo", did=limited, count=1, status=429)
    net.fault(pds, "status", method="getRepo", did=refused, count=1, status=403)
    for method in ("getRepo", "getRecord", "getBlocks"):  # ranges stand in for a bad export
        net.fault(pds, "corrupt", method=method, did=corrupt)
    for did in (limited, refused, corrupt):
        net.create(did, POST)
    wait_scraped(run, "standpipe_host_backlog_jobs")
    app.post("/admin/resume", {"activities": ["backfill"]})
    for name in ("rate_limits", "refusals", "repos_failed"):
        wait_scraped(run, f"standpipe_{name}_total")
    app.post("/admin/hosts/ban", {"host": pds.url})
    wait_scraped(run, 'standpipe_troubled_hosts{state="banned"}')
    net.clear_faults()
    app.post("/admin/hosts/unban", {"host": pds.url})
    app.post("/admin/resync", {"dids": [refused, corrupt]})


def spoil_the_stream(run):
    run.network.forge(run.dids[0], "forged")
    run.network.drop_sockets(run.network.relay)
    for name in ("head_checks", "disconnects"):
        wait_scraped(run, f"standpipe_{name}_total")


def read_ranges_and_follow_hints(run):
    app, net = run.app, run.network
    net.create(run.unwanted, LIKE)
    wait_scraped(run, "standpipe_frames_dropped_total")
    ways = {"backfill": "ranges", "jetstreams": [net.jetstream.url]}
    app.http.patch("/admin/config", json=ways).raise_for_status()

    def jetstream():
        views = app.get("/admin/sources")["items"]
        return next(
            (v for v in views if v["kind"] == "jetstream" and v["state"] == "connected"), None
        )

    app.wait_for(jetstream)
    app.post("/admin/resync", {"dids": run.dids[:1]})
    net.create(run.dids[1], POST)
    for name in ("hints", "range_bytes", "plc_operations"):
        wait_scraped(run, f"standpipe_{name}_total")
    wait_scraped(run, "count_over_time(standpipe_hints_total[1m]) > 2")  # enough for a rate
    assert app.healthy()
    assert "Jetstream" in app.get("/admin/status")["config"]["ways"]["Following"]
    app.wait_for(lambda: app.get("/stats/cursors")["firehose"] == jetstream()["cursor"])


def lose_unread_frames_and_a_disk(run):
    app, worker = run.app, run.app.worker("repos")
    worker.freeze()
    before = len(app.read("frames"))
    run.network.create(run.dids[0], POST)
    partition = app.wait_for(lambda: app.read("frames")[before:])[0].partition
    client = admin(app.broker)
    everything = TopicPartition(app.topic("frames"), partition, OFFSET_END)
    for deleted in client.delete_records([everything]).values():
        deleted.result(60)
    worker.wipe()
    worker.kill()
    for name in ("overtaken", "restored_records"):
        wait_scraped(run, f"standpipe_{name}_total")


@pytest.fixture(scope="module")
def run(tmp_path_factory, kafka, module_prefix):
    folder = tmp_path_factory.mktemp("scrape")
    with Simulator(seed=1, jetstreams=1) as simulator, webhook_that_fails_once() as webhook:
        net = simulator.network
        net.relay.serves_by_collection = False  # so that repos need a signal check
        dids = net.populate(repos=4, records=20, skew=False, collections=[POST])
        unwanted = net.populate(repos=1, records=2, collections=[LIKE])
        settings = {"signal": [POST], "retry_attempts": 2, "log_format": "json", "plc_export": True}
        settings |= {"database": folder / "app.db", "where": [f'{POST}="$type"']}
        with (
            Instance(
                folder, kafka, module_prefix, simulator, webhook_url=webhook, **settings
            ) as app,
            Prometheus(folder, scrape_config(app)) as prometheus,
        ):
            run = SimpleNamespace(app=app, prometheus=prometheus, network=net, dids=dids)
            [run.unwanted] = unwanted
            app.wait_for_truth(dids)
            for name in ("signal_checks", "redelivered"):
                wait_scraped(run, f"standpipe_{name}_total")
            spoil_hosts(run)
            spoil_the_stream(run)
            lose_unread_frames_and_a_disk(run)
            read_ranges_and_follow_hints(run)
            run.fold = app.wait_for_truth(set(net.dids) - set(unwanted))
            wait_scraped(run, "rate(standpipe_checkpoint_seconds_count[5m])")
            yield run


@both_ways
def test_every_metric_is_exposed(run, deployment):
    selector = {"match[]": f'{{deployment="{deployment}"}}'}
    stored = {series["__name__"] for series in run.prometheus.api("series", **selector)}
    expected = [each for each in metrics.ALL if each is not metrics.LOST_WRITES]  # by a power cut
    assert {name for each in expected for name in series_of(each)} - stored == set()


@both_ways
def test_every_query_of_every_panel_is_valid_and_has_data(run, deployment):
    queries = panel_queries(deployment)
    assert [name for name, query in queries.items() if not run.prometheus.ever(query)] == []


@both_ways
def test_the_figures_at_the_top_are_true(run, deployment):
    records = sum(map(len, run.fold.records.values()))
    true = {"Records": records, "Synced": 1, "Repos to go": 0, "Roles running": 4}
    true |= {"Sources down": 0, "Pauses": 0, "Failed repos": 0}
    assert true.keys() <= {panel["title"] for panel in PANELS if panel["type"] == "stat"}
    queries = panel_queries(deployment)
    for title, value in true.items():
        query, shown = queries[f"{title} A"], [({}, value)]
        run.app.wait_for(lambda q=query, s=shown: run.prometheus.now(q) == s, 60, title)


def test_every_selector_of_every_alert_matches_a_real_series(run):
    selectors = {
        selector
        for name, rule in ALERTS.items()
        # Only a bug would set its labels. `test_alerts.py` checks the kinds of problem.
        if name != "StandpipeHandlerErrors" and "standpipe_problems" not in rule["expr"]
        for selector in re.findall(r"(?:standpipe_\w+|up)\{.*?\}", rule["expr"])
    }
    assert selectors
    assert [each for each in selectors if not run.prometheus.ever(each)] == []


def test_only_the_fault_that_lost_messages_still_alerts(run):
    def alerts():
        found = run.prometheus.api("alerts")["alerts"]
        return {(each["labels"]["alertname"], each["labels"]["deployment"]) for each in found}

    def grave(found):
        return [name for name, _ in found if ALERTS[name]["labels"]["severity"] == "critical"]

    overtaken = {("StandpipeMessagesOvertaken", each) for each in DEPLOYMENTS}
    run.app.wait_for(lambda: overtaken <= alerts() and not grave(alerts()), 60, "alerts to settle")
    groups = run.prometheus.api("rules")["groups"]
    assert [rule["lastError"] for g in groups for rule in g["rules"] if "lastError" in rule] == []


def test_the_runbook_gives_listings_that_answer(run):
    commands = set(re.findall(r"`standpipe (repos --[\w -]+)`", RUNBOOK))
    assert commands
    assert [each for each in commands if run.app.cli(*each.split(), check=False).returncode] == []


def test_no_label_holds_a_did(run):
    series = run.prometheus.api("series", **{"match[]": '{job="standpipe"}'})
    assert [each for each in series if any("did:" in value for value in each.values())] == []


def test_every_line_of_the_log_is_json(run):
    lines = [json.loads(line) for line in run.app.log().split("\n")[:-1]]
    assert all({"time", "level", "process", "logger", "message"} <= line.keys() for line in lines)
    assert {line["process"] for line in lines} >= {each.name for each in run.app.workers()}
    assert "warn" in {line["level"] for line in lines}
