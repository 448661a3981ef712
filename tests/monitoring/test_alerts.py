import re
import subprocess
from pathlib import Path

import pytest
import yaml

from streams import metrics
from tests.monitoring.files import ALERTS, ALERTS_FILE, series_in, series_of
from tests.support.shared import ROOT, program

CASES = Path(__file__).with_name("alert_cases.yaml")


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint=all", "--lint-fatal", ALERTS_FILE)


@pytest.mark.slow
def test_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", CASES)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    seen = {
        (check["alertname"], bool(check["exp_alerts"]))
        for case in yaml.safe_load(CASES.read_text())["tests"]
        for check in case["alert_rule_test"]
    }
    assert seen == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_alerts_use_only_metrics_that_exist():
    known = {name for each in metrics.ALL for name in series_of(each)}
    assert {name for rule in ALERTS.values() for name in series_in(rule["expr"])} - known == set()


def test_alerts_name_only_kinds_of_problem_that_exist():
    source = "".join(path.read_text() for path in (ROOT / "streams").rglob("*.py"))
    selected = re.findall(r'standpipe_problems\{kind=~?"(.*?)"', ALERTS_FILE.read_text())
    kinds = [kind for pattern in selected for kind in pattern.split("|")]
    assert kinds
    assert [kind for kind in kinds if not re.search(f'"{kind}"', source)] == []
