"""Several processes' metrics as one page, for a Prometheus that scrapes only the gateway."""

from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families


@dataclass
class _Collected:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def merge(pages: Iterable[tuple[str, str, str]]) -> bytes:
    """Join (role, worker, text) pages, keeping each metric's samples together as the format asks.

    Every sample gets a `worker` label, and a `role` label unless it has one.
    """
    families: dict[tuple[str, str], Metric] = {}  # with the type: counter `x_total` is named `x`
    for role, worker, text in pages:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                sample.labels.setdefault("role", role)
                sample.labels["worker"] = worker
            if (first := families.setdefault((family.name, family.type), family)) is not family:
                first.samples += family.samples
    return generate_latest(_Collected(families.values()))
