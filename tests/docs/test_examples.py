"""What the page on `events` tells people to run."""

import json
import re
import subprocess

import pytest

from tests.docs.pages import page
from tests.gateway.samples import ALICE, change, tombstone
from tests.support.kafka import create_topic, produce
from tests.support.shared import program


@pytest.mark.slow
def test_the_kcat_commands_print_events_and_tombstones(kafka, prefix):
    program("kcat")
    key, value = change(ALICE, "a")
    create_topic(kafka, prefix + "events")
    produce(kafka, prefix + "events", [(key, value), tombstone(ALICE, "a")])
    text = page("events.md").replace("127.0.0.1:9092", kafka).replace("standpipe.", prefix)
    plain, keyed = (
        subprocess.check_output(command, shell=True, timeout=60)
        for command in re.findall(r"^kcat .*", text, re.MULTILINE)
    )
    assert json.loads(plain) == json.loads(value)
    assert keyed.splitlines() == [key + b" " + value, key + b" NULL"]
