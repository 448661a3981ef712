"""The dashboard and the alerts, as the chart ships them."""

import json
import re

import yaml

from tests.support.shared import ROOT

ALERTS_FILE = ROOT / "helm/standpipe/files/alerts.yaml"
DASHBOARD = json.loads(ALERTS_FILE.with_name("dashboard.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    for rule in group["rules"]
}


def panel_queries(deployment):
    """Each query by its panel's title and its letter, with variables filled in as Grafana would."""
    return {
        f"{panel['title']} {target['refId']}": target["expr"]
        .replace("$deployment", deployment)
        .replace("$__rate_interval", "5m")
        for panel in PANELS
        for target in panel["targets"]
    }


def series_of(metric):
    """The names under which Prometheus stores a metric."""
    if metric.kind == "counter":
        return {metric.name, metric.name.removesuffix("_total") + "_created"}
    if metric.kind == "histogram":
        return {f"{metric.name}_{part}" for part in ("bucket", "sum", "count")}
    return {metric.name}


def series_in(query):
    return set(re.findall(r"standpipe_\w+", query))
