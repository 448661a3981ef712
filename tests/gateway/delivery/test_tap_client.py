"""Bluesky's own client for Tap, unchanged."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Workers
from tests.support.shared import program
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
PASSWORD = "open sesame"


class Consumer:
    def __init__(self, folder, url):
        self._output = folder / "output"
        with self._output.open("wb") as output:
            command = [program("node"), "consume.mjs", url, PASSWORD]
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.PIPE, stdout=output
            )

    def printed(self, kind):
        assert self.process.poll() is None
        lines = [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]
        assert not [line for line in lines if "error" in line]
        return [line[kind] for line in lines if kind in line]

    def call(self, method, argument):
        before = len(self.printed("answer"))
        self.process.stdin.write(json.dumps([method, argument]).encode() + b"\n")
        self.process.stdin.flush()
        return wait_until(lambda: self.printed("answer")[before:], what=method)[0]

    def has_all_of(self, net):
        cids = {(each["did"], each["path"]): each.get("cid") for each in self.printed("record")}
        accounts = {
            each["did"]: (each["handle"], each["status"]) for each in self.printed("identity")
        }
        truths = [net.truth(did) for did in net.dids]
        return {key: cid for key, cid in cids.items() if cid} == {
            (truth.did, path): cid for truth in truths for path, cid in truth.cids.items()
        } and accounts == {truth.did: (truth.handle, truth.status) for truth in truths}


def wait_until_all_is_acked(app, consumer, net):
    app.wait_for(lambda: consumer.has_all_of(net), what="the client's copy")
    app.wait_for(lambda: app.get("/stats/outbox-buffer") == {"outbox_buffer": 0})


@pytest.fixture
def installed(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("tap_client"), tmp_path / "client")
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run([program("npm"), "ci", *options], cwd=folder, check=True)
    return folder


def test_it_gets_everything_across_restarts_of_the_gateway(installed, tmp_path, kafka, prefix):
    with (
        Simulator(seed=7) as simulator,
        Workers(tmp_path, kafka, prefix, simulator, admin_password=PASSWORD) as app,
    ):
        net, gateway = simulator.network, app.worker("gateway")
        dids = net.populate(repos=6, records=600)
        net.write_unreadable(dids[0])
        net.write_odd_numbers(dids[0])
        consumer = Consumer(installed, app.url)
        with consumer.process:
            consumer.call("addRepos", dids)
            for end in (gateway.stop, gateway.kill):
                # The client hangs if a socket ends while it is handling an event.
                wait_until_all_is_acked(app, consumer, net)
                end()
                for _ in range(20):
                    net.random_write(operations=3)
                net.change_handle(dids[1])
                gateway.start()
            wait_until_all_is_acked(app, consumer, net)

            truth = net.truth(dids[2])
            info = consumer.call("getRepoInfo", truth.did)
            assert (info["rev"], info["records"]) == (truth.rev, len(truth.cids))
            assert consumer.call("resolveDid", truth.did)["id"] == truth.did
            assert consumer.call("resolveDid", "did:plc:" + "z" * 24) is None
            consumer.call("removeRepos", [truth.did])
            app.wait_for(lambda: app.get("/stats/repo-count") == {"repo_count": 5})
