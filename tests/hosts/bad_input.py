"""Input that is malformed or very long, for the roles that talk to the network."""

import json
import math
import re

from streams.messages import DeadLetter
from streams.runtime.api import step

ODD_NUMBERS = [0, -1, 2, 10**30, -(10**30), 0.5, 1e308, -1e308, math.inf, -math.inf, math.nan]
ODD_TEXTS = [
    "",
    " ",
    "a b",
    "\0",
    "\ud800",
    "é" * 3000,
    "HTTP://Host/",
    "did:web:a%00",
    "page",
    "probe",
]
ODD_VALUES = [None, True, [], {}, [[]], {"a": 1}, *ODD_NUMBERS, *ODD_TEXTS]
STEP_WRITES = 100


def spoiled(random, value):
    """A JSON value with one part, at any depth, dropped or made odd."""
    if isinstance(value, dict) and value:
        name = random.choice([each for each in value if each not in ("v", "type")] or list(value))
        rest = {each: value[each] for each in value if each != name}
        return rest if random.random() < 0.1 else rest | {name: spoiled(random, value[name])}
    if isinstance(value, list) and value:
        return [spoiled(random, value[0]), *value[1:]]
    alike = ODD_TEXTS if isinstance(value, str) else ODD_NUMBERS
    return random.choice(alike if random.random() < 0.8 else ODD_VALUES)


def garbage(random, message):
    """Bytes that are near enough to `message` to get past most checks."""
    raw = message.encode()
    if random.random() < 0.1:
        return raw[: random.randrange(len(raw))] + random.randbytes(3)
    return json.dumps(spoiled(random, json.loads(raw))).encode()


def assert_only_the_input_is_blamed(cluster):
    letters = cluster.decoded("dead-letters", DeadLetter)
    assert [each.detail for each in letters if each.reason == "handler-error"] == []
    refused = [each.detail for each in letters if each.reason == "bad-message"]
    assert refused
    # A row that garbage has made unreadable fails validation too, under the row's name.
    in_message = re.compile(r"BadMessage|ValidationError: .* for (tagged-union|Configure)")
    assert [detail for detail in refused if not in_message.match(detail)] == []


def small_steps(monkeypatch):
    """Make steps fill at `STEP_WRITES`. Returns a function for the most writes in any since."""
    steps, begin = [], step.Step.__init__

    def noted(self, *arguments, **named):
        begin(self, *arguments, **named)
        steps.append(self)

    monkeypatch.setattr(step, "MAX_WRITES", STEP_WRITES)
    monkeypatch.setattr(step.Step, "__init__", noted)
    return lambda: max(each.writes for each in steps)
