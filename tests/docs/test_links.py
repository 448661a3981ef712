"""Whatever the pages point to is there."""

import re

import pytest

from tests.docs.pages import PAGES, prose, resolves
from tests.monitoring.files import ALERTS
from tests.support.shared import ROOT

README = ROOT / "README.md"
by_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)


def relative_links(path):
    return re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(path))


@by_page
def test_links_and_their_anchors_resolve(path):
    assert [link for link in relative_links(path) if not resolves(link, path)] == []


@by_page
def test_paths_of_the_source_exist(path):
    named = re.findall(r"(?<![\w/.-])(?:streams|tests|benchmarks|helm)/[\w/.-]*", path.read_text())
    assert [name for name in named if not (ROOT / name.rstrip(".")).exists()] == []


@by_page
def test_paths_given_from_within_the_package_exist(path):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", path.read_text())
    roots = [ROOT, ROOT / "streams", *(ROOT / "streams").iterdir()]
    assert [name for name in named if not any((root / name).exists() for root in roots)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in relative_links(README)}
    assert set(PAGES) - linked == {README}


def test_every_alert_links_to_its_own_section():
    for name, rule in ALERTS.items():
        link = rule["annotations"]["runbook"]
        assert link.endswith(f"#{name.lower()}")
        assert resolves(link, README), link
