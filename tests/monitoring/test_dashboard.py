"""What can be known of the dashboard without Grafana, and without data."""

import re
from collections import Counter
from itertools import product

from streams import metrics
from tests.monitoring.files import DASHBOARD, PANELS, panel_queries, series_in, series_of

TARGETS = [target for panel in PANELS for target in panel["targets"]]


def test_the_three_questions_come_first():
    rows = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] == "row"]
    assert rows[:3] == ["Is it keeping up?", "How far is the backfill?", "What is failing?"]


def test_panels_fill_the_grid_in_order_without_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = Counter(
        cell
        for at in places
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    )
    height = places[-1]["y"] + places[-1]["h"]
    assert cells == Counter(product(range(24), range(height)))
    assert places == sorted(places, key=lambda at: (at["y"], at["x"]))


def test_panels_and_queries_are_told_apart():
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    assert len(panel_queries("a")) == len(TARGETS)


def test_every_panel_is_described_and_uses_the_chosen_data_source():
    for panel in PANELS:
        assert panel["type"] in ("stat", "timeseries")
        assert panel["description"]
        assert panel["targets"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    assert [each["name"] for each in DASHBOARD["templating"]["list"]] == [
        "datasource",
        "deployment",
    ]


def test_every_selector_keeps_to_the_chosen_deployment():
    for query in panel_queries("a").values():
        selectors = re.findall(r"(?:standpipe|process)_\w+(\{.*?\})?", query)
        assert selectors, query
        assert all('deployment="a"' in selector for selector in selectors), query
        assert "$" not in query


def test_legends_name_the_labels_that_queries_keep():
    for target in TARGETS:
        grouped = re.search(r"by \((.*?)\)", target["expr"])
        if "legendFormat" in target:
            kept = set(grouped[1].split(", ")) - {"le"} if grouped else set()
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) == kept, target


def test_it_shows_every_metric_and_no_other():
    shown = {name for target in TARGETS for name in series_in(target["expr"])}
    assert [each.name for each in metrics.ALL if not series_of(each) & shown] == []
    assert shown - {name for each in metrics.ALL for name in series_of(each)} == set()
