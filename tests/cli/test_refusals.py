"""What cannot start says why in one sentence, and exits with a code other than 0."""

import re
import socket

import pytest

from streams.broker.ports import free_port
from streams.cli.connect import instance_file
from tests.cli.running import sentence, standpipe
from tests.support.instance import flags, network_settings
from tests.support.shared import ROOT


@pytest.fixture
def refused(tmp_path):
    def refused(*command, env=None, **settings):
        usual = {"bind": f"127.0.0.1:{free_port()}", "broker": f"127.0.0.1:{free_port()}"}
        arguments = flags(network_settings() | usual | settings)
        return sentence(standpipe(tmp_path, *command, *arguments, **(env or {})))

    return refused


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


def test_a_wrong_setting(refused):
    assert refused("run", collection="posts").startswith("--collection is wrong: 'posts' is")


def test_an_unknown_option(refused):
    assert "--full-network" in refused("run", "--ful-network")


def test_a_bad_line_of_a_did_file(refused, tmp_path):
    (tmp_path / "dids.txt").write_text("did:plc:a\n\nnot a did\n")
    assert refused("run", dids_file="dids.txt").startswith("Line 3 of dids.txt is wrong")
    assert not (tmp_path / "standpipe-data").exists()


def test_a_missing_grants_file(refused):
    assert "grants.yaml" in refused("run", grants_file="grants.yaml")


@pytest.mark.parametrize("command", ["run", "apply", "worker repos"])
def test_an_unreachable_broker(refused, command):
    assert refused(*command.split()).startswith("Cannot reach the Kafka broker at 127.0.0.1:")


def test_a_worker_with_no_broker(refused):
    assert "needs --broker" in refused("worker", "hosts", broker=None)


def test_a_worker_whose_topics_are_missing(refused, kafka, prefix):
    said = refused("worker", "identity", broker=kafka, topic_prefix=prefix)
    assert said.startswith(f"Topic {prefix}events")


def test_a_taken_port(refused, taken_port):
    assert refused("run", bind=f"127.0.0.1:{taken_port}") == (
        f"Cannot listen on 127.0.0.1:{taken_port} (address already in use): give another --bind."
    )


def test_a_taken_broker_port(refused, taken_port):
    said = refused("run", broker=None, broker_port=taken_port)
    assert said.startswith(f"Kafka cannot listen on 127.0.0.1:{taken_port}")


def test_no_java_and_no_network(refused, tmp_path):
    bare = {"PATH": str(tmp_path), "JAVA_HOME": "", "XDG_CACHE_HOME": str(tmp_path)}
    offline = {"https_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    said = refused("run", broker=None, env=bare | offline)
    assert "Java 17" in said
    assert "--broker" in said


def test_the_image_downloads_no_java_and_asks_for_a_broker(refused, tmp_path):
    [cache] = re.findall(r"XDG_CACHE_HOME=(\S+)", (ROOT / "Dockerfile").read_text())
    bare = {"PATH": str(tmp_path), "JAVA_HOME": "", "XDG_CACHE_HOME": cache}
    offline = {"https_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    said = refused("run", broker=None, env=bare | offline)
    assert said.startswith("Java cannot be kept in")
    assert "--broker" in said


def test_a_data_folder_in_use(refused, tmp_path):
    with instance_file.locked(tmp_path / "data", instance_file.LOCK):
        assert "data is in use by another Standpipe" in refused("run", data_dir="data")


def test_a_data_folder_that_is_a_file(refused, tmp_path):
    (tmp_path / "data").touch()
    assert "data (it is a file)" in refused("run", data_dir="data")


@pytest.mark.slow
def test_a_workers_own_refusal_ends_the_start(refused, kafka, prefix):
    said = refused("run", broker=kafka, topic_prefix=prefix, bind=f":{free_port()}")
    assert "needs --admin-password" in said


def test_a_gateway_that_is_not_there(tmp_path):
    said = sentence(standpipe(tmp_path, "status", f"--bind=127.0.0.1:{free_port()}"))
    assert said.startswith("No gateway answers at http://127.0.0.1:")
