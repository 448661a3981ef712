"""Which source and target the options of `standpipe move` name, and whose login goes where."""

from pathlib import Path

import pytest

from streams.cli.connect.move_ends import source_of, target_of, to_flags
from streams.cli.errors import UsageError
from streams.cli.settings.loader import Given
from streams.cli.settings.options import RawSettings

OLD, NEW = "127.0.0.1:1", "127.0.0.1:2"
LOGIN = {"sasl_mechanism": "PLAIN", "sasl_username": "old", "sasl_password": "secret"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/kafka/data").mkdir(parents=True)
    (tmp_path / "data/kafka/data/meta.properties").touch()
    return (tmp_path / "data").resolve()


def ends(given, to=None, *, from_backup=None, to_backup=None, to_config=None):
    raw = RawSettings({name: Given(value, name) for name, value in given.items()}, None, [])
    source = source_of(raw, from_backup)
    return source, target_of(raw, source, to_flags(**to or {}), to_backup, to_config)


def test_a_login_is_for_whichever_end_is_not_embedded(folder, monkeypatch):
    for name, value in (LOGIN | {"broker": OLD}).items():
        monkeypatch.setenv(f"STANDPIPE_{name.upper()}", value)

    source, target = ends({"data_dir": folder, "partitions": "repos=12"}, {"broker": NEW})
    assert (source.folder, source.settings().sasl_mechanism) == (folder, None)
    settings = target.settings()
    assert (settings.broker, settings.sasl_username) == (NEW, "old")
    assert settings.partitions == {"repos": 12}

    source, target = ends({}, {"data_dir": "data"})
    assert (source.settings().broker, source.settings().sasl_username) == (OLD, "old")
    assert (target.folder, target.settings().sasl_mechanism) == (folder, None)


def test_a_target_with_a_file_of_its_own_gets_nothing_of_the_source_s_login(folder, monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(f"STANDPIPE_{name.upper()}", value)
    text = f"\ufeffbroker: {NEW}\r\nbroker-tls: true\r\nfull-network: true\r\nreplication: 2\r\n"
    (config := Path("new.yaml")).write_text(text)

    _, target = ends({"broker": OLD, "replication": "3"}, to_config=config)

    assert target.kafka == {"broker": NEW, "broker_tls": True, "replication": 3}
    assert target.settings().sasl_password is None


def test_a_prefix_alone_stays_where_the_source_is(folder):
    _, target = ends({"data_dir": folder, "topic_prefix": "a."}, {"topic_prefix": "b."})

    assert (target.folder, target.settings().topic_prefix) == (folder, "b.")


@pytest.mark.parametrize(
    ("given", "to", "more", "cause"),
    [
        ({}, {"broker": NEW}, {}, "holds no embedded Kafka"),
        ({"broker": OLD}, {}, {}, "Name the target"),
        ({}, {"topic_prefix": "b."}, {"from_backup": Path("a")}, "Name the target"),
        ({"broker": OLD}, {"broker": NEW}, {"to_backup": Path("a")}, "are two targets"),
        ({"broker": OLD}, {}, {"from_backup": Path("a")}, "Is --to-broker meant"),
        ({"broker": OLD}, {"broker": "kafka"}, {}, "--to-broker is wrong"),
        ({"broker": OLD}, {"topic_prefix": "a b"}, {}, "--to-topic-prefix is wrong"),
    ],
)
def test_options_that_name_no_move_are_refused(folder, given, to, more, cause):
    with pytest.raises(UsageError, match=cause):
        ends(given, to, **more)
