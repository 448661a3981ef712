"""Choosing among running instances."""

from contextlib import ExitStack

import pytest

from streams.cli.connect import instance_file, locate
from streams.cli.errors import CommandError, UsageError
from streams.cli.settings.loader import Given
from streams.cli.settings.options import RawSettings


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(locate, "START_TIMEOUT", 0)
    monkeypatch.chdir(tmp_path)

    def start(name, port, **settings):
        folder = tmp_path.resolve() / name
        stack.enter_context(instance_file.claimed(folder))
        settings = {"bind": f"127.0.0.1:{port}", "broker": f"127.0.0.1:{port + 1}", **settings}
        instance = instance_file.InstanceFile(
            pid=1, data_dir=folder, url=f"http://127.0.0.1:{port}", settings=settings
        )
        instance.write()
        return instance

    with ExitStack() as stack:
        yield start


def find(needs_broker=True, **flags):
    raw = RawSettings({name: Given(value, name) for name, value in flags.items()}, None, [])
    return locate.find(raw, needs_broker=needs_broker)


def test_the_only_instance_is_found_with_its_settings(start):
    instance = start("a", 100, topic_prefix="a.")
    settings, found = find()
    assert (found, settings.broker, settings.topic_prefix) == (instance, "127.0.0.1:101", "a.")


def test_among_several_one_must_be_chosen(start):
    a, b = start("a", 100, topic_prefix="a."), start("b", 200, topic_prefix="b.")
    with pytest.raises(UsageError, match=f"{a.data_dir} at .*:100; {b.data_dir} at .*:200"):
        find()
    assert find(data_dir="a").instance == a
    assert find(bind=":200").instance == b
    assert find(broker="127.0.0.1:101").instance == a
    assert find(topic_prefix="b.").instance == b


def test_the_instance_of_this_directory_comes_first(start):
    start("a", 100)
    here = start("standpipe-data", 200)
    assert find().instance == here


def test_an_instance_file_whose_process_is_gone_is_ignored(start, tmp_path):
    live = start("a", 100)
    with instance_file.claimed(gone := tmp_path / "gone"):
        pass
    instance_file.InstanceFile(
        pid=1, data_dir=gone, url="http://127.0.0.1:200", settings={}
    ).write()
    (tmp_path / "state/standpipe/instances/left-behind").symlink_to(gone)
    assert find().instance == live
    with pytest.raises(CommandError, match="No instance is running in gone"):
        find(data_dir="gone")


def test_an_address_needs_no_instance(start):
    start("a", 100, topic_prefix="a.")
    settings, instance = find(broker="kafka.test:9092")
    assert (instance, settings.broker, settings.topic_prefix) == (
        None,
        "kafka.test:9092",
        "standpipe.",
    )


def test_with_no_instance_the_way_out_is_named(start):
    with pytest.raises(CommandError, match="start one with `standpipe run`, or give --broker"):
        find()


def test_a_login_is_taken_from_the_instance_file_and_its_password_from_the_user(start):
    start("a", 100, sasl_mechanism="PLAIN", sasl_username="me")
    assert find(sasl_password="secret").settings.sasl_mechanism == "PLAIN"
    assert find(needs_broker=False).settings.sasl_mechanism is None
    with pytest.raises(UsageError, match="--sasl-password"):
        find()
