"""Gauges that are read from partitions when metrics are scraped."""

from collections import defaultdict
from collections.abc import Iterable

from streams.metrics import Metric
from streams.runtime.api.role import GaugeSample

Series = tuple[Metric, tuple[str, ...]]


def combined(samples: Iterable[GaugeSample]) -> dict[Series, float]:
    """One value for each series, from the samples of all partitions."""
    parts: defaultdict[Series, list[float]] = defaultdict(list)
    for metric, value, labels in samples:
        parts[metric, labels].append(value)
    return {series: series[0].combine(values) for series, values in parts.items()}


class Gauges:
    """Publishes samples, and withdraws the series that are no longer read."""

    def __init__(self) -> None:
        self._published: set[Series] = set()

    def publish(self, samples: Iterable[GaugeSample]) -> None:
        values = combined(samples)
        for metric, labels in self._published - values.keys():
            metric.remove(*labels)
        for (metric, labels), value in values.items():
            metric.set(value, *labels)
        self._published = set(values)
