"""`run --database` and `worker database` as a user starts them."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from streams.database.errors import DatabaseEmpty
from streams.simulator.data.records import POST
from streams.simulator.server import Simulator
from tests.database.contents import Contents
from tests.database.events import select
from tests.database.lexicons.samples import lexicon
from tests.gateway.ops.browser import chromium
from tests.support.instance import STANDPIPE, Instance, environment, flags, network_settings
from tests.support.postgres import PASSWORD, postgres_server


def wait_for_copy(app, database):
    """Until the topic is the truth, and the database is the topic."""
    fold = app.wait_for_truth()

    def differences():
        try:
            return Contents(database).differences(fold)
        except DatabaseEmpty as empty:
            return [empty]

    app.wait_for(lambda: not differences(), what="the database to equal the topic")


def wait_for_state(app, state):
    def status():
        found = app.get("/admin/status")
        return found["database"]["state"] == state and found

    return app.wait_for(status, what=f"the database to be {state}")


async def page_shows(app, texts):
    async with chromium(app.folder) as tab:
        await tab.visit(app.url)
        for selector, text in texts.items():
            await tab.wait_for_text(selector, text)


def test_a_sqlite_file_added_later_fills_from_the_topic_and_waits_out_a_lock(
    tmp_path, kafka, prefix, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    database = str(tmp_path / "app.db")
    (tmp_path / "lexicons").mkdir()
    post = lexicon(POST, {"text": {"type": "string"}}, ["text"])
    (tmp_path / "lexicons/post.json").write_text(json.dumps(post))
    with Simulator(seed=1) as simulator:
        network = simulator.network
        dids = network.populate(repos=4, records=60)
        settings = {"full_network": True, "single_process": True}
        with Instance(tmp_path, kafka, prefix, simulator, **settings) as app:
            app.wait_for_truth()
            assert app.get("/admin/status")["database"] is None
            app.restart(database="app.db", lexicons="lexicons")
            wait_for_copy(app, database)
            assert app.metric("standpipe_export_bytes_total") == 0

            with closing(sqlite3.connect(database, timeout=60)) as own:
                own.execute("BEGIN IMMEDIATE")
                network.create(dids[0], POST, value={"$type": POST, "text": "while locked"})
                app.wait_for_truth()
                assert wait_for_state(app, "locked")["healthy"]
                assert "is locked by another program" in " ".join(app.cli("status").stdout.split())
            assert wait_for_state(app, "up-to-date")["problems"] == []
            sql = "SELECT did FROM app_bsky_feed_post WHERE text = 'while locked'"
            assert select(database, sql) == [(dids[0],)]
            assert app.metric("standpipe_database_events_total") > 60


@pytest.mark.slow
def test_postgres_writers_outlast_a_kill_and_the_servers_absence(tmp_path, kafka, prefix, postgres):
    with Simulator(seed=2) as simulator, postgres_server(fsync="off") as server:
        network, url = simulator.network, server.url()
        dids = network.populate(repos=6, records=100)
        settings = {"full_network": True, "workers": {"database": 2}}
        env = {"STANDPIPE_DATABASE": url}
        with Instance(tmp_path, kafka, prefix, simulator, env=env, **settings) as app:
            wait_for_copy(app, url)
            server.stop()
            app.worker("database").kill()
            for did in dids:
                network.create(did, POST)
            app.wait_for_truth()
            away = wait_for_state(app, "away")
            assert away["healthy"]
            asyncio.run(page_shows(app, {"#database": "away", "#problems": "cannot be reached"}))
            server.start()
            wait_for_copy(app, url)
            wait_for_state(app, "up-to-date")

            commands = [psutil.Process(each.pid).cmdline() for each in app.workers()]
            shown = [app.log(), away, app.metrics(), commands, app._note()]
            assert PASSWORD not in repr(shown)

        other = Instance(tmp_path / "other", kafka, prefix + "other.", simulator, env=env)
        other.start(wait=False, single_process=True)
        try:
            assert other.process.wait(120) == 2
        finally:
            other.close()
        assert "belongs to another deployment" in other.log()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"lexicons": "."}, "--lexicons is of no use without --database"),
        ({"database": "a.db", "lexicons": "none"}, "none is not a folder"),
        ({"database": "none/a.db"}, "a folder that exists"),
        ({"database": "a.db", "workers": {"database": 2}}, "SQLite takes one writer"),
        ({"database": "mysql://127.0.0.1/a"}, "cannot be a mysql:// URL"),
    ],
)
def test_run_refuses_what_cannot_work_before_it_starts(tmp_path, given, cause):
    arguments = [*STANDPIPE, "run", *flags(network_settings() | {"bind": "127.0.0.1:0"} | given)]
    done = subprocess.run(
        arguments,
        cwd=tmp_path,
        env=environment(tmp_path),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
