"""The pages list every setting, metric, command, route and topic of the code."""

import re

import pytest

from streams.cli import main
from streams.cli.settings import options
from streams.gateway.server import ROUTES
from streams.runtime.kafka.topics import declared
from streams.settings import Settings
from tests.docs.pages import page
from tests.docs.tables import REWRITES


@pytest.mark.parametrize("name", REWRITES)
def test_the_tables_match_the_code(name):
    assert page(name) == REWRITES[name](page(name)), "run `python -m tests.docs.tables`"


def test_every_setting_is_in_a_group():
    grouped = [name for names in options.GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(Settings.model_fields)


def test_every_command_is_described():
    text = page("commands.md")
    assert [name for name in main.COMMANDS if f"`{name}" not in text] == []


def test_every_route_is_described():
    text = page("http-api.md")
    short = [re.sub(r"^/xrpc/.*\.|^/stats/|\{queue\}", "", route.path) for route in ROUTES]
    assert [path for path in short if path not in text] == []


def test_every_topic_is_named():
    text = page("operations.md")
    for name, topic in declared().topics.items():
        assert f"`{name}`" in text or f"`{name.replace(topic.role, 'ROLE')}`" in text
