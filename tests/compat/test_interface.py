"""A program written against a release finds all that the release offered."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from streams.settings import FORMER_NAMES


def offered(variables):
    command = [sys.executable, "-P", Path(__file__).with_name("interface.py")]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


@pytest.fixture(scope="module")
def now():
    return offered({})


@pytest.fixture(scope="module")
def before(release):
    return offered(release)


@pytest.mark.parametrize("kind", ["commands", "metrics", "python"])
def test_nothing_that_was_offered_is_gone(kind, before, now):
    assert before[kind]
    assert sorted(set(before[kind]) - set(now[kind])) == []


def test_every_setting_keeps_its_default(before, now):
    kept = {name: now["defaults"][FORMER_NAMES.get(name, name)] for name in before["defaults"]}
    assert kept == before["defaults"]
