"""The executor, through the harness that shares it."""

import asyncio
from collections import deque

import pytest

from streams import metrics
from streams.messages import DeadLetter, Sweep, decode
from streams.runtime.api.role import Role
from streams.runtime.api.step import MAX_BYTES, Incoming
from streams.runtime.api.timers import Timer
from streams.runtime.engine.executor import MAX_INPUTS, MAX_MESSAGE, PATIENCE, Executor, Submission
from streams.runtime.testing import START, Cluster, MemoryTable
from tests.runtime import toy
from tests.support.waiting import async_wait_until

RING = Timer("ring")


def echo(step, message):
    step.send("events", message.topic, message.value)


def ring(step, subject):
    step.send("events", "timer", subject.encode())


def fail(step, _):
    step.put(b"half", b"done")
    raise RuntimeError("no")


def fill(step, _):
    step.put(b"ballast", bytes(MAX_BYTES + 1))


def values(cluster):
    return [message.value for message in cluster.take("events")]


@pytest.mark.parametrize(("queued", "shown"), [(20, []), (3000, list(range(8, 2944)))])
def test_only_a_backlog_is_previewed_each_message_once_and_before_its_handler(queued, shown):
    previewed, handled = [], []

    def preview(_, messages):
        previewed.extend(int(message.value) for message in messages)
        assert previewed[-1] > len(handled)

    role = Role("repos", {"frames": lambda _, m: handled.append(m)}, previews={"frames": preview})
    executor = Executor(role, 0, {}, 10)
    inputs = {"frames": deque(Incoming("frames", None, b"%d" % n) for n in range(queued))}
    while inputs["frames"]:
        executor.run(executor.begin(MemoryTable(), START, {}), deque(), inputs)
    assert (previewed, len(handled)) == (shown, queued)


def test_a_step_does_timers_then_submitted_work_then_topics_by_priority():
    role = Role("repos", {"frames": echo, "snapshots": echo}, {RING: ring})
    executor = Executor(role, 0, {"events": 1}, 10)
    step = executor.begin(MemoryTable(), START, {})
    RING.set(step, "timer", START - 1)
    work = deque([Submission(lambda step: step.send("events", "", b"work"))])
    inputs = {
        name: deque([Incoming(name, None, name.encode())]) for name in ("snapshots", "frames")
    }
    executor.run(step, work, inputs)
    assert [output[3] for output in step.outputs] == [b"timer", b"work", b"frames", b"snapshots"]


def test_a_busy_topic_and_a_busy_timer_starve_nothing():
    def again(step, subject):
        fill(step, subject)
        RING.set(step, subject, step.now)

    cluster = Cluster(Role("repos", {"frames": fill, "snapshots": echo}, {RING: again}))
    cluster.submit("repos", lambda step: RING.set(step, "", step.now))
    for _ in range(50):
        cluster.feed("frames", "", b"busy")
    cluster.feed("snapshots", "", b"page")
    for _ in range(PATIENCE + 2):
        cluster.now += 1
        cluster.step("repos")
    assert values(cluster) == [b"page"]
    assert 40 < cluster.backlog("repos", "frames") < 50


def test_a_step_is_bounded_in_timers_and_in_messages_that_write_nothing():
    role = Role("repos", {"frames": lambda *_: None, "heads": lambda *_: None}, {RING: ring})
    cluster = Cluster(role, timer_batch=3)
    cluster.submit("repos", lambda step: [RING.set(step, name, 0) for name in "abcde"])
    for _ in range(MAX_INPUTS):
        cluster.feed("frames", "", b"dropped")
    cluster.feed("heads", "", b"dropped")
    cluster.step("repos")
    assert values(cluster) == [b"a", b"b", b"c"]
    assert cluster.backlog("repos", "heads") == 1


def test_a_timer_that_an_earlier_one_moved_does_not_fire():
    def postpone(step, subject):
        ring(step, subject)
        RING.set(step, "b", step.now + 60)

    cluster = Cluster(Role("repos", {}, {RING: postpone}))
    cluster.submit("repos", lambda step: [RING.set(step, name, 0) for name in "ab"])
    cluster.advance(59)
    assert values(cluster) == [b"a"]


def test_a_failing_message_is_undone_and_the_rest_go_on():
    def handle(step, message):
        echo(step, message)
        if message.value == b"bad":
            fail(step, message)

    def note(step, key):
        step.put(b"failed", key.encode())

    cluster = Cluster(Role("repos", {"frames": handle}, on_failure=note), strict=False)
    for value in (b"1", b"bad", b"", b"2"):
        cluster.feed("frames", "did", value)
    cluster.settle()
    assert values(cluster) == [b"1", b"2"]
    assert cluster.table("repos").rows == {b"failed": b"did"}
    assert [letter.payload for letter in cluster.decoded("dead-letters", DeadLetter)] == [b"bad"]
    assert cluster.count(metrics.MESSAGES, "frames") == 4


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (lambda _, message: decode(message.value, Sweep), "bad-message"),
        (lambda step, _: step.send("events", "k", bytes(MAX_MESSAGE)), "handler-error"),
        (lambda step, _: step.put(b"k", bytes(MAX_MESSAGE)), "handler-error"),
    ],
)
def test_a_bad_message_or_oversize_write_is_dead_lettered_even_if_recovery_fails(handler, reason):
    cluster = Cluster(Role("repos", {"frames": handler}, on_failure=fail), strict=False)
    cluster.feed("frames", None, b"{")
    cluster.settle()
    assert cluster.count(metrics.DEAD_LETTERS, "repos", reason) == 1
    assert (cluster.table("repos").rows, values(cluster)) == ({}, [])


def test_a_timer_that_keeps_raising_backs_off_though_it_is_set_again_at_once():
    nudge = Timer("nudge")
    role = Role(
        "repos",
        {},
        {RING: fail, nudge: lambda step, subject: RING.set(step, subject, step.now)},
        on_failure=lambda step, subject: nudge.set(step, subject, step.now),
    )
    cluster = Cluster(role, strict=False)
    cluster.submit("repos", lambda step: RING.set(step, "", step.now))
    cluster.advance(100)
    times = [round(letter.at - START) for letter in cluster.decoded("dead-letters", DeadLetter)]
    assert times == [0, 5, 15, 35, 75]


def test_a_timer_of_an_unknown_kind_is_dead_lettered_once():
    cluster = Cluster(Role("repos", {}))
    cluster.submit("repos", lambda step: RING.set(step, "", step.now))
    cluster.advance(9999)
    assert cluster.count(metrics.DEAD_LETTERS, "repos", "unknown-timer") == 1


def test_submitted_work_that_raises_is_undone_and_raises_for_its_submitter():
    cluster = Cluster(Role("repos", {}))
    with pytest.raises(RuntimeError):
        cluster.submit("repos", lambda step: fail(step, None))
    assert cluster.table("repos").rows == {}


def test_a_lost_step_is_done_again_after_opening_afresh():
    opened = []
    cluster = Cluster(Role("repos", {"frames": echo}, on_open=opened.append))
    cluster.feed("frames", "", b"once")
    cluster.step("repos", lose=True)
    assert values(cluster) == []
    cluster.settle()
    assert (values(cluster), len(opened)) == ([b"once"], 2)


def test_the_harness_shows_a_handlers_exception_unless_told_not_to():
    cluster = Cluster(Role("repos", {"frames": fail}))
    cluster.feed("frames", "", b"x")
    with pytest.raises(RuntimeError):
        cluster.settle()


async def test_the_harness_runs_tasks_and_timers_by_the_wall_clock():
    cluster = Cluster(toy.ROLE, partitions={"repos": 2})
    cluster.lags["repos", "snapshots"] = 3
    async with cluster.running():
        await asyncio.sleep(0)
        cluster.feed("repos-commands", "a", b"chore sweep")
        cluster.feed("repos-commands", "b", b"alarm 0.01")
        await async_wait_until(lambda: cluster.messages("jobs") and cluster.messages("lookups"))
    assert [message.value for message in cluster.messages("jobs")] == [b"3"]
