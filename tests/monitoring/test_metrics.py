import re

from streams import metrics
from tests.support.shared import ROOT


def test_some_role_uses_every_metric():
    source = "".join(path.read_text() for path in (ROOT / "streams").rglob("*.py"))
    used = set(re.findall(r"\bmetrics\.([A-Z_]+)\b(?!\.total)", source))
    declared = {name for name, each in vars(metrics).items() if isinstance(each, metrics.Metric)}
    assert declared - used == set()


def test_no_metric_takes_a_label_that_a_scrape_adds():
    added = {"job", "instance", "deployment", "component", "worker", "namespace", "pod", "service"}
    assert [each.name for each in metrics.ALL if added & set(each.labels)] == []
