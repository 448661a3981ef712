import pytest

from streams.broker.errors import BrokerError
from streams.broker.java import find_java


def install(home, banner):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
    java.chmod(0o755)
    return str(java)


@pytest.fixture(autouse=True)
def _only_our_javas(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "path" / "bin"))


def test_no_java_names_the_ways_out():
    with pytest.raises(BrokerError, match=r"Java 17 .* none was found.*JAVA_HOME.*--broker"):
        find_java()


@pytest.mark.parametrize(
    ("banner", "complaint"),
    [
        ('java version "1.8.0_392"', "is Java 8"),
        ('openjdk version "11.0.2" 2019-01-15', "is Java 11"),
        ("Unable to locate a Java Runtime.", "none was found"),
    ],
)
def test_unfit_java_is_refused(tmp_path, banner, complaint):
    install(tmp_path / "path", banner)
    with pytest.raises(BrokerError, match=complaint):
        find_java()


def test_java_home_is_preferred(tmp_path):
    install(tmp_path / "path", 'openjdk version "25" 2025-09-16')
    java = install(tmp_path / "home", 'openjdk version "17.0.15" 2025-04-15')
    assert find_java() == java


def test_old_java_home_gives_way_to_the_path(tmp_path):
    install(tmp_path / "home", 'java version "1.8.0_392"')
    java = install(tmp_path / "path", 'openjdk version "21-ea" 2023-09-19')
    assert find_java() == java
