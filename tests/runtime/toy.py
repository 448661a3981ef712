"""A toy in the place of `repos`. Run as a module, it is a worker set up by STANDPIPE_ variables.

It keeps a hash chain for each key of `frames` and writes each link to `events`, so a message that
is lost, repeated or out of order changes every link after it.
"""

import hashlib
import logging
import os
import sys
import time

from pydantic import BaseModel

from streams import metrics
from streams.runtime.api.role import GaugeSample, Role
from streams.runtime.api.rows import Counters, Keyspace
from streams.runtime.api.timers import Timer
from streams.runtime.errors import ConfigurationError
from streams.settings import Settings

CHAINS = Keyspace("chain")
CHORES = Keyspace("chore")
COUNTERS = Counters("tally")
ALARM = Timer("alarm")
# Stands for a release with a bug.
FAULTY = bool(os.environ.get("TOY_FAULTY"))


class Answer(BaseModel):
    value: str | int


def link(before, value):
    return hashlib.sha256(before + value).digest()[:8]


def on_frame(step, message):
    name = message.key.decode()
    before = step.get(CHAINS.key(name)) or b""
    step.put(CHAINS.key(name), link(before, message.value))
    COUNTERS.add(step, "frames", 1)
    step.send("events", name, link(before, message.value) + message.value, message.headers)
    if message.value == b"poison" or (FAULTY and message.value.startswith(b"hard")):
        raise RuntimeError("poisoned")


def on_command(step, message):
    name = (message.key or b"").decode()
    match message.value.split():
        case [b"alarm", seconds]:
            ALARM.set(step, name, step.now + float(seconds))
        case [b"chore", what]:
            step.put(CHORES.key(name), what)
        case [b"forget"]:
            CHAINS.delete(step, name)
        case [b"hang", seconds]:
            time.sleep(float(seconds))


def on_alarm(step, name):
    step.send("lookups", name, b"%f %f" % (step.now, step.watermarks["frames"]))


async def do_chores(context):
    while True:
        chore = next(CHORES.items(context.table), None)
        if chore is None:
            await context.changed()
            continue
        name, what = chore
        if what == b"crash":
            raise OSError("the chore went wrong")
        lag = await context.lag("repos", "snapshots")

        def finish(step, name=name, lag=lag):
            CHORES.delete(step, name)
            step.send("jobs", name, b"%d" % lag)

        await context.submit(finish)
        assert context.table.get(CHORES.key(name)) is None


def chain(table, params):
    if "key" not in params:
        raise ValueError("key is missing")
    value = table.get(CHAINS.key(params["key"]))
    return None if value is None else Answer(value=value.hex())


ROLE = Role(
    "repos",
    handlers={"repos-commands": on_command, "frames": on_frame},
    timers={ALARM: on_alarm},
    tasks=[do_chores],
    shares_transactions=True,
    queries={
        "chain": chain,
        "frames": lambda table, _: Answer(value=COUNTERS.get(table, "frames")),
    },
    gauges=lambda table, _: [GaugeSample(metrics.RECORDS, COUNTERS.get(table, "frames"))],
)

if __name__ == "__main__":
    from streams.runtime.worker.process import run_worker

    settings = Settings()
    level = logging.DEBUG if settings.log_level == "debug" else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s")
    try:
        sys.exit(run_worker(ROLE, settings))
    except ConfigurationError as error:
        sys.exit(str(error))
