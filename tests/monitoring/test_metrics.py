import re

from streams import metrics
from tests.docs.tables import MONITORING, with_current_table
from tests.support.shared import ROOT


def test_the_table_of_metrics_is_current():
    page = MONITORING.read_text()
    assert page == with_current_table(page), "run `python -m tests.docs.tables`"


def test_some_role_uses_every_metric():
    source = "".join(path.read_text() for path in (ROOT / "streams").rglob("*.py"))
    used = set(re.findall(r"\bmetrics\.([A-Z_]+)\b(?!\.total)", source))
    declared = {name for name, each in vars(metrics).items() if isinstance(each, metrics.Metric)}
    assert declared - used == set()


def test_no_metric_takes_a_label_that_a_scrape_adds():
    added = {"job", "instance", "deployment", "component", "worker", "namespace", "pod", "service"}
    assert [each.name for each in metrics.ALL if added & set(each.labels)] == []
