"""Standpipe installed as users install it, and run away from the checkout on its own broker."""

import subprocess
import sys

import pytest

from streams.broker.ports import free_port, is_free
from streams.broker.tether import tethered
from streams.simulator.server import Simulator
from tests.support.instance import environment
from tests.support.kafka import TopicReader
from tests.support.shared import ROOT
from tests.support.truth import wait_for_truth
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def wheel(folder):
    """Built from the source distribution, so that both must be complete."""
    uv("build", "--out-dir", folder, ROOT)
    [built] = folder.glob("*.whl")
    return built


def git_url(_folder):
    """This installs the last commit, not the working tree."""
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_standpipe_syncs(source, tmp_path):
    venv, elsewhere = tmp_path / "venv", tmp_path / "elsewhere"
    elsewhere.mkdir()
    uv("venv", "--python", sys.executable, venv)
    pins = ["--constraint", ROOT / "requirements.lock"]
    uv("pip", "install", "--python", venv, *pins, source(tmp_path / "dist"))

    broker_port = free_port()
    with Simulator(seed=3) as simulator:
        network = simulator.network
        dids = network.populate(repos=10, records=500)
        command = [
            *(str(venv / "bin" / "standpipe"), "run", "--full-network"),
            *simulator.run_options(),
            *(f"--bind=127.0.0.1:{free_port()}", f"--broker-port={broker_port}"),
        ]
        with subprocess.Popen(
            tethered(command),
            stdin=subprocess.PIPE,
            cwd=elsewhere,
            env=environment(tmp_path, PYTHONPATH=""),
            start_new_session=True,
        ) as run:
            wait_until(lambda: run.poll() is not None or not is_free(broker_port), 300, "Kafka")
            assert run.returncode is None
            with TopicReader(f"127.0.0.1:{broker_port}", "standpipe.events") as events:
                wait_for_truth(events, network)
                for did in dids:
                    network.random_write(did)
                wait_for_truth(events, network)
            run.terminate()
            assert run.wait(120) == 0


@pytest.mark.parametrize("python", ["3.11", "3.14"])
@pytest.mark.parametrize("machine", ["x86_64-manylinux_2_28", "aarch64-apple-darwin"])
def test_no_dependency_needs_a_compiler(python, machine, tmp_path, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    target = ["--python-version", python, "--python-platform", machine, "--target", tmp_path]
    wheels = ["--only-binary", ":all:", "--requirement", ROOT / "requirements.lock"]
    uv("pip", "install", "--dry-run", "--python", sys.executable, *target, *wheels)
