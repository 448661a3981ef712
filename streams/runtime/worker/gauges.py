"""Gauges that are read from partitions when metrics are scraped."""

from collections import defaultdict
from collections.abc import Iterable

from streams.metrics import Metric
from streams.runtime.api.role import GaugeSample

Series = tuple[Metric, tuple[str, ...]]


def combined(readings: Iterable[GaugeSample]) -> dict[Series, float]:
    """One value for each series, from the readings of all partitions."""
    shares: defaultdict[Series, list[float]] = defaultdict(list)
    for metric, value, labels in readings:
        shares[metric, labels].append(value)
    return {series: series[0].combine(values) for series, values in shares.items()}


class Gauges:
    """Publishes readings, and withdraws the series that are no longer read."""

    def __init__(self) -> None:
        self._published: set[Series] = set()

    def publish(self, readings: Iterable[GaugeSample]) -> None:
        values = combined(readings)
        for metric, labels in self._published - values.keys():
            metric.remove(*labels)
        for (metric, labels), value in values.items():
            metric.set(value, *labels)
        self._published = set(values)
