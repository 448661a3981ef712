"""The remedies for alerts can be followed."""

import re
import shlex

import click

from streams.cli.main import standpipe
from streams.settings import Settings
from tests.docs.pages import RUNBOOK
from tests.monitoring.files import ALERTS


def test_every_alert_has_its_entry_in_the_runbook():
    entries = re.findall(r"^### (\w+)\n\n\*\*(\w+)\.\*\*", RUNBOOK, re.MULTILINE)
    assert entries == [(name, rule["labels"]["severity"].title()) for name, rule in ALERTS.items()]


def test_the_runbook_gives_commands_that_exist():
    lines = re.findall(r"(?:^|`)standpipe ([^`\n#]+)", RUNBOOK, re.MULTILINE)
    assert lines
    for line in lines:
        words, command = shlex.split(line), standpipe
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_the_runbook_names_settings_that_exist():
    named = {name.replace("-", "_") for name in re.findall(r"`--([a-z-]+)", RUNBOOK)}
    assert named
    assert named - set(Settings.model_fields) == set()
