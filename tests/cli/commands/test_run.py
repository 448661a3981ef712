"""`standpipe run` as a supervisor, and `standpipe tail`."""

import json
import os
import signal
import subprocess
from contextlib import closing
from itertools import islice

import psutil
import pytest

from streams.cli.supervisor.supervisor import backoff
from streams.simulator.server import Simulator
from tests.cli.running import Terminal, sentence, standpipe
from tests.support.instance import STANDPIPE, Instance, flags
from tests.support.waiting import wait_until

POST, LIKE = "app.bsky.feed.post", "app.bsky.feed.like"
PASSWORD = "the-admin-password"


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=3) as sim:
        sim.network.populate(4, 40, collections=[POST, LIKE])
        yield sim


@pytest.fixture
def net(sim):
    return sim.network


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix, sim):
    with Instance(
        tmp_path_factory.mktemp("run"),
        kafka,
        module_prefix,
        sim,
        env={"STANDPIPE_ADMIN_PASSWORD": PASSWORD, "TAP_ENV": "production"},
        full_network=True,
        workers={"repos": 2},
        log_format="json",
    ) as app:
        app.wait_for_truth()
        yield app


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_our_tether(process, run):
    """The shell that ends `run` if the tests die."""
    return "standpipe-tether" in process.cmdline() and os.getpgid(process.pid) == run.pid


def wait_until_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, processes)), what="every process to end")


def tail(app, *arguments):
    """From another directory, with nothing that names the instance."""
    return subprocess.Popen(
        [*STANDPIPE, "tail", *arguments],
        env=app.env,
        cwd=app.folder.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_restarts_slow_down_to_a_limit():
    delays = list(islice(backoff(), 20))
    assert delays == sorted(delays)
    assert (delays[0], delays[-1]) == (0, 30)


def test_each_worker_has_its_own_folder_and_port(app):
    workers = app.workers()
    assert [worker.name for worker in workers if "repos" in worker.name] == ["repos-0", "repos-1"]
    assert len({w.data_dir for w in workers}) == len({w.url for w in workers}) == 6


def test_a_secret_reaches_the_gateway_but_no_command_line_environment_or_file(app):
    assert app.http.get("/admin/config").status_code == 401
    assert app.http.get("/admin/config", auth=("admin", PASSWORD)).status_code == 200
    for worker in app.workers():
        process = psutil.Process(worker.pid)
        assert PASSWORD not in str([process.cmdline(), process.environ()])
    assert PASSWORD not in (app.data_dir / "instance.json").read_text() + app.log()


def test_every_line_of_every_process_is_json_when_asked(app):
    lines = [json.loads(line) for line in app.log().splitlines()]
    assert {"run", "repos-1", "gateway-0"} <= {line["process"] for line in lines}
    assert sum(line["message"].startswith("TAP_ENV is ignored") for line in lines) == 1


def test_tail_finds_the_instance_prints_every_event_and_ends_with_its_reader(app):
    expected = app.events()
    with tail(app, "--from-start") as process:
        lines = list(islice(process.stdout, len(expected)))
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert sorted(json.dumps(json.loads(line)) for line in lines) == sorted(
        map(json.dumps, expected)
    )


def test_tail_ends_quietly_when_its_reader_leaves_before_the_first_line(app):
    with tail(app, "--from-start") as process:
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_tail_prints_only_new_events_that_fit_and_ends_quietly_on_ctrl_c(app, net):
    wanted, other = net.dids[:2]
    arguments = ["tail", "--did", net.truth(wanted).handle, "--collection", POST]
    with Terminal(arguments, app.env) as terminal:
        terminal.wait_for("Waiting for new events")
        net.create(other, POST)
        net.create(wanted, LIKE)
        net.create(wanted, POST, {"text": "\x1b[2J\x9b naïve"})
        terminal.wait_for(r"naïve.*\n")
        terminal.press_ctrl_c()
        assert terminal.exit_code() == 0
        _, line, *rest = terminal.raw().splitlines()
    assert line.isprintable()
    assert json.loads(line)["record"]["record"]["text"] == "\x1b[2J\x9b naïve"
    assert rest == ["^C"]


@pytest.mark.parametrize("role", ["repos", "gateway"])
def test_a_worker_that_dies_is_replaced_and_nothing_is_lost(app, net, role):
    victim = app.worker(role)
    victim.kill()
    for did in net.dids:
        net.create(did, POST)
    app.wait_for(lambda: app.worker(role).pid != victim.pid)
    app.wait_healthy()
    app.wait_for_truth()
    assert f"Worker {role}-0 ended" in app.log()


@pytest.mark.slow
def test_a_second_instance_shares_the_broker_and_shows_its_progress_on_a_terminal(
    app, sim, net, kafka, prefix
):
    did = net.dids[0]
    second = Instance(app.folder, kafka, prefix, sim, did=did, data_dir=app.folder / "b")
    with closing(second), Terminal(["run", *flags(second.settings)], second.env) as terminal:
        terminal.wait_for(r"Backfill .* 1 of 1 repo\b")
        assert set(second.wait_for_truth([did]).records) == {did}
        assert app.healthy()

        assert sentence(standpipe(app.folder, "tail")).startswith("Several instances are running")
        chosen = standpipe(app.folder, "status", "--json", "--bind", second.settings["bind"])
        assert json.loads(chosen.stdout)["config"]["mode"] == "manual"

        processes = family(terminal.process)
        terminal.press_ctrl_c()
        assert terminal.exit_code() == 0
        assert "Traceback" not in terminal.text()
        assert terminal.raw().rfind("\x1b[?25h") > terminal.raw().rfind("\x1b[?25l") >= 0
    wait_until_gone(processes)
    assert not (second.data_dir / "instance.json").exists()


def test_sigterm_stops_it_cleanly_and_a_start_with_fewer_workers_repeats_nothing(app, net):
    processes = family(app.process)
    assert app.stop() == 0
    wait_until_gone(processes)
    for did in net.dids:
        net.create(did, POST)
    app.start(workers=None)
    app.wait_for_truth()


@pytest.mark.slow
def test_nothing_outlives_kill_9_and_the_folder_starts_again(tmp_path, sim, net):
    with Instance(tmp_path, None, "standpipe.", sim, full_network=True) as own:
        own.wait_for_truth()
        processes = [each for each in family(own.process) if not is_our_tether(each, own.process)]
        assert any(process.name() == "java" for process in processes)

        os.kill(own.process.pid, signal.SIGKILL)
        wait_until_gone(processes)
        own.kill()
        assert sentence(own.cli("tail", check=False)).startswith("No instance is running")

        net.create(net.dids[0], POST)
        own.start()
        own.wait_for_truth()


def test_ctrl_c_while_kafka_starts_ends_everything_cleanly(tmp_path):
    with closing(Instance(tmp_path, None, "standpipe.")) as own:
        own.start(wait=False)
        own.wait_for((own.data_dir / "kafka" / "kafka.log").exists)
        own.process.send_signal(signal.SIGINT)
        assert own.process.wait(60) == 0
        assert "Traceback" not in own.log()


@pytest.mark.slow
def test_two_embedded_brokers_run_side_by_side_and_one_that_dies_is_restarted(tmp_path, sim, net):
    def embedded(name):
        return Instance(tmp_path / name, None, "standpipe.", sim, full_network=True)

    with embedded("a") as first, embedded("b") as second:
        next(process for process in family(first.process) if process.name() == "java").kill()
        net.create(net.dids[0], POST)
        first.wait_for(lambda: "Kafka ended" in first.log())
        first.wait_for_truth()
        second.wait_for_truth()
        assert second.stop() == 0


@pytest.mark.slow
def test_a_worker_and_a_broker_that_are_frozen_for_good_are_replaced(tmp_path, sim, net):
    with Instance(tmp_path, None, "standpipe.", sim, full_network=True) as own:
        own.wait_for_truth()
        java = next(process for process in family(own.process) if process.name() == "java")
        frozen = [java, psutil.Process(own.worker("repos").pid)]
        for process in frozen:
            process.suspend()
        net.create(net.dids[0], POST)
        wait_until_gone(frozen)
        own.wait_for(lambda: own.worker("repos").pid != frozen[1].pid and own.healthy())
        own.wait_for_truth()
        assert "Kafka has not answered for" in own.log()
        assert own.log().count("It had not answered for") == 1


@pytest.mark.slow
def test_the_demo_passes_and_heeds_no_setting_meant_for_a_real_instance(tmp_path):
    done = standpipe(tmp_path, "demo", "--repos=10", "--records=200", STANDPIPE_COLLECTION=POST)
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"live":true' in done.stdout
    assert done.stdout.splitlines()[-1].startswith("PASSED")
