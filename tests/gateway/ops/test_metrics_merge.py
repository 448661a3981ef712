from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streams.gateway.ops.metrics_merge import merge

PAGE = """# HELP up_total Things.
# TYPE up_total counter
up_total 2.0
# HELP wait_seconds Waits.
# TYPE wait_seconds histogram
wait_seconds_bucket{le="+Inf",role="own"} 1.0
wait_seconds_count{role="own"} 1.0
# HELP odd Odd labels.
# TYPE odd gauge
odd{host="a} b,role=\\"c\\""} 3.0
"""


def test_each_metric_is_declared_once_and_its_samples_are_told_apart():
    merged = merge([("repos", "r-0", PAGE), ("hosts", "h-0", PAGE)]).decode()
    families = list(text_string_to_metric_families(merged))
    assert [family.name for family in families] == ["up", "wait_seconds", "odd"]
    up, wait, odd = families
    assert [sample.labels for sample in up.samples] == [
        {"role": "repos", "worker": "r-0"},
        {"role": "hosts", "worker": "h-0"},
    ]
    assert wait.samples[-1].labels == {"role": "own", "worker": "h-0"}
    assert odd.samples[0].labels == {"host": 'a} b,role="c"', "role": "repos", "worker": "r-0"}


def test_every_series_keeps_its_name_and_value():
    registry = CollectorRegistry()
    Counter("sent", "Two\nlines.", registry=registry).inc(2**53)
    Gauge("lag", "Lag.", registry=registry).set(float("inf"))
    Histogram("wait", "Waits.", registry=registry).observe(0.3)
    Info("build", "Build.", registry=registry).info({"host": 'a\\b\n"c"'})
    page = generate_latest(registry).decode()

    merged = merge([("repos", "r-0", page)]).decode()

    added = 'role="repos",worker="r-0"'
    assert merged.count(added) == sum(not line.startswith("#") for line in page.splitlines())
    assert merged.replace(f"{{{added}}}", "").replace(f",{added}", "") == page
