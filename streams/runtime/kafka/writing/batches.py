"""Building record batches."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from aiokafka import AIOKafkaProducer

from streams.runtime.api.step import Output

Target = tuple[str, int]  # a topic and a partition


def build_batches(producer: AIOKafkaProducer, outputs: Iterable[Output]) -> dict[Target, list[Any]]:
    """Each target's batches, in order, for the producer's `send_batch`."""
    by_target: defaultdict[Target, list[Output]] = defaultdict(list)
    for target, run in groupby(outputs, itemgetter(0, 1)):
        by_target[target] += run
    return {target: _pack(producer, records) for target, records in by_target.items()}


def _pack(producer: AIOKafkaProducer, records: Sequence[Output]) -> list[Any]:
    """Fill batches through their compiled builder: its Python wrapper triples the cost."""
    now = int(time.time() * 1000)
    batches = [producer.create_batch()]
    append, count = batches[-1]._builder.append, 0
    for _, _, key, value, headers in records:
        listed = headers if type(headers) is list else [*headers]
        if append(count, now, key, value, listed) is None:
            batches[-1]._relative_offset = count
            batches.append(producer.create_batch())
            append, count = batches[-1]._builder.append, 0
            append(count, now, key, value, listed)  # the first always fits
        count += 1
    batches[-1]._relative_offset = count
    return batches
