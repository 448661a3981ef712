"""Records samples of today's formats: `python -m tests.formats.record tests/formats/v2`.

Record only into a new folder: the samples of a released version never change. Formats that no
role writes in a step are in `documents.json`, which is written by hand.
"""

import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import orjson
import pytest

from streams.runtime.api.step import Step
from streams.simulator.server import Simulator
from tests.formats.catalogue import ROLES, write
from tests.support.instance import Instance

MAX_SAMPLE = 20_000
KEPT_TOPICS = ("config", "events", *(f"{role}-state-changelog" for role in ROLES))


def _shape(value):
    """The names of a JSON value's fields at any depth, and its type."""
    try:
        parsed = orjson.loads(value)
    except orjson.JSONDecodeError:
        return "", frozenset()

    def names(part):
        fields = part.items() if isinstance(part, dict) else ()
        inner = (f"{name}.{each}" for name, child in fields for each in names(child))
        return {name for name, _ in fields if name.isidentifier()}.union(inner)

    kind = parsed.get("type", "") if isinstance(parsed, dict) else ""
    return kind, frozenset(name for name in names(parsed) if "record.record." not in name)


def record_samples(folder):
    """Run the roles' tests, and keep each row and message that shows a kind or field first."""
    seen, kept = set(), []

    def consider(topic, group, key, value, headers=()):
        if value is not None and len(value) < MAX_SAMPLE:
            kind, names = _shape(value)
            news = {(topic, group, kind, name) for name in {"", *names}} - seen
            if news:
                seen.update(news)
                kept.append((topic, key, value, headers))

    counted = Step.counted

    def watching(step):
        if step.role in ROLES:
            for key, value in step.changes.items():
                family, _, name = key.partition(b"/")
                group = (family, name.split()[0] if family == b"timer-of" else b"")
                consider(f"{step.role}-state-changelog", group, key, value)
            for topic, _, key, value, headers in step.outputs:
                consider(topic, len(headers), key, value, headers)
        return counted(step)

    suites = [f"tests/{name}" for name in (*ROLES, "model")]
    with patch.object(Step, "counted", watching):
        assert (
            pytest.main(["-q", "-m", "not slow", "-k", "not deliberate and not bad_input", *suites])
            == 0
        )
    write(folder / "samples.jsonl", sorted(kept, key=lambda sample: sample[0]))


def record_deployment(folder):
    """Sync a small network for real, and keep what compaction would leave of the lasting topics."""
    with tempfile.TemporaryDirectory() as scratch, Simulator(seed=1) as sim:
        net = sim.network
        dids = net.populate(4, 30)
        single = dict.fromkeys(ROLES, 1)
        settings = {"full_network": True, "did": dids[:1], "partitions": single}
        with Instance(scratch, None, "sample.", sim, **settings) as app:
            app.wait_for_truth()
            for did in dids:
                net.random_write(did, operations=5)
            net.deactivate(dids[1])
            net.delete_account(dids[2])
            app.wait_for_truth()
            latest = {(topic, r.key): r for topic in KEPT_TOPICS for r in app.read(topic)}
    records = [(topic, key, r.value, r.headers) for (topic, key), r in latest.items() if r.value]
    write(folder / "deployment.jsonl", records)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(exist_ok=True)
    record_samples(target)
    record_deployment(target)
