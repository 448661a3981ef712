"""`standpipe run --app`, whose roles share one process."""

import json
import sys

import pytest

from streams.simulator.server import Simulator
from tests.support import instance
from tests.support.instance import ROLES, Instance

NOTE, LIKE = "com.example.note", "app.bsky.feed.like"
# The real command, but that one role's periodic work fails once when a file appears.
FRAGILE = """
import asyncio, pathlib, sys
from streams.cli.main import main
from streams.runtime.worker.partition_manager import PartitionManager
from streams.tasks import until_one_ends

async def fail(role):
    while not (fuse := pathlib.Path({folder!r}, role)).exists():
        await asyncio.sleep(0.1)
    fuse.unlink()
    raise RuntimeError("a bug")

usual = PartitionManager.reconcile
PartitionManager.reconcile = lambda m: until_one_ends(usual(m), fail(m._context.role.name))
main()
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix):
    folder = tmp_path_factory.mktemp("single")
    with Simulator(seed=5) as sim, pytest.MonkeyPatch.context() as patch:
        for _ in range(3):
            sim.network.create_account(records={f"{NOTE}/a": {"n": 1}, f"{LIKE}/a": {"n": 2}})
        command = [sys.executable, "-c", FRAGILE.format(folder=str(folder))]
        patch.setattr(instance, "STANDPIPE", command)
        settings = {"app": NOTE, "partitions": None, "log_format": "json"}
        with Instance(folder, kafka, module_prefix, sim, **settings) as app:
            app.wait_for_truth(collections=[NOTE])
            yield app


def write_and_wait(app):
    for did in app.simulator.network.dids:
        app.simulator.network.create(did, NOTE)
    app.wait_for_truth(collections=[NOTE])


def test_every_role_is_in_the_one_process_under_its_own_name(app):
    assert {worker.pid for worker in app.workers()} == {app.process.pid}
    names = {json.loads(line)["process"] for line in app.log().splitlines()}
    assert names == {"run", *(f"{role}-0" for role in ROLES)}
    assert app.cli("status").returncode == 0


def test_each_metric_counts_once_under_its_own_role(app):
    assert app.metric("standpipe_records") == app.metric("standpipe_records", role="repos") == 3
    assert app.metric("standpipe_role_partitions") == 4
    assert sum(each.name == "process_cpu_seconds_total" for each in app.metrics()) == 1


def test_a_role_that_crashes_is_restarted_and_nothing_is_lost(app):
    for role in ("repos", "hosts"):
        (app.folder / role).touch()
    app.wait_for(lambda: app.log().count(" ended; restarting it") == 2)
    write_and_wait(app)
    app.wait_healthy()


@pytest.mark.slow
def test_the_data_folder_runs_either_way(app):
    assert app.stop() == 0
    app.start(single_process=False)
    assert len({worker.pid for worker in app.workers()}) == len(ROLES)
    write_and_wait(app)
    app.restart(single_process=True)
    write_and_wait(app)
    assert app.metric("standpipe_restored_records_total") < 20
