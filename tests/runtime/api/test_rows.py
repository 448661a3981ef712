"""What handlers keep in a table: rows, timers, queues and the configuration."""

import random

import pytest
from pydantic import ValidationError

from streams.messages import DeadLetter, Sweep, decode
from streams.runtime.api.config import adopt_config, config_of, stored_config
from streams.runtime.api.dead_letters import MAX_PAYLOAD, MAX_TEXT, dead_letter
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import Counters, KeySet, Row, Rows, encode_row, stamp, unstamp
from streams.runtime.api.step import Incoming
from streams.runtime.api.sweeps import start_sweep
from streams.runtime.api.timers import Timer, due_by, upcoming
from streams.runtime.testing import START, blank_step
from streams.scope import Config


class Pet(Row):
    legs: int = 4


PETS = Rows("pet", Pet)


@pytest.fixture
def step():
    return blank_step()


def test_a_row_always_has_its_version_and_omits_defaults():
    assert encode_row(Pet()) == b'{"v":1}'
    assert encode_row(Pet(legs=2)) == b'{"v":1,"legs":2}'


def test_a_row_of_a_later_format_is_refused(step):
    step.put(PETS.key("future"), b'{"v":2}')
    with pytest.raises(ValidationError):
        PETS.get(step, "future")


def test_pages_resume_after_a_name_and_stay_within_their_family(step):
    for name in ("a", "ab", "b", "c"):
        PETS.put(step, name, Pet(legs=len(name)))
    KeySet("pets").add(step, "a")
    PETS.delete(step, "b")
    assert PETS.page(step, limit=2) == [("a", Pet(legs=1)), ("ab", Pet(legs=2))]
    assert PETS.names(step, after="a", limit=9) == ["ab", "c"]
    assert PETS.names(step, under="a", limit=9) == ["a", "ab"]
    assert KeySet("pets").has(step, "a")
    assert PETS.get(step, "b") is None


def test_a_tally_at_zero_takes_no_row(step):
    tallies = Counters("count")
    assert [tallies.add(step, "x", amount) for amount in (2, -5)] == [2, -3]
    assert tallies.all(step) == {"x": -3}
    tallies.add(step, "x", 3)
    assert list(step.scan(b"")) == []


def test_stamps_sort_by_time():
    times = [0, 9.5, 10, START, START * 5]
    assert [unstamp(text) for text in sorted(map(stamp, reversed(times)))] == times


def test_a_timer_has_one_setting_for_each_subject_and_leaves_nothing_behind(step):
    ring, buzz = Timer("ring"), Timer("buzz")
    ring.set(step, "a b", 30)
    ring.set(step, "a b", 10)
    buzz.set(step, "a b", 20)
    assert [due[1:] for due in upcoming(step, 9)] == [("ring", "a b"), ("buzz", "a b")]
    assert [due.kind for due in due_by(step, 15, 9)] == ["ring"]
    assert len(due_by(step, 99, 1)) == 1
    ring.clear(step, "a b")
    buzz.clear(step, "a b")
    assert list(step.scan(b"")) == []


def test_a_timer_is_never_due_at_or_before_its_time_and_is_within_milliseconds(step):
    rng, timer = random.Random(2), Timer("ring")
    for _ in range(500):
        due = START + rng.random()
        timer.set(step, "", due)
        assert due_by(step, due, 1) == []
        assert due_by(step, due + 0.003, 1)


def test_a_queue_orders_each_lane_by_rank_with_one_item_a_subject(step):
    queue = Queue("walks", Pet)
    queue.put(step, "park", "rex", "2", Pet())
    queue.put(step, "park", "tom", "1", Pet())
    queue.put(step, "park", "rex", "0", Pet(legs=3))
    queue.put(step, "parking", "rex", "0", Pet())
    assert queue.first(step, "park", 9) == [("rex", "0", Pet(legs=3)), ("tom", "1", Pet())]
    assert queue.get(step, "park", "tom").rank == "1"
    assert queue.depths(step) == {"park": 2, "parking": 1}
    for lane, subject in [("park", "rex"), ("park", "rex"), ("park", "tom"), ("parking", "rex")]:
        queue.remove(step, lane, subject)
    assert list(step.scan(b"")) == []


def test_only_a_newer_configuration_is_adopted_and_a_rollback_undoes_it(step):
    assert adopt_config(step, Config(version=2)) == Config()
    assert adopt_config(step, Config(version=2)) is None
    mark = step.savepoint()
    adopt_config(step, Config(version=3))
    assert config_of(step).version == 3
    step.rollback(mark)
    assert config_of(step) == stored_config(step) == Config(version=2)


def test_a_dead_letter_keeps_what_is_needed_to_send_it_again(step):
    dead_letter(step, "did", "why", "how", Incoming("frames", b"k", b"\xff\0", [("h", b"\xfe")]))
    letter = decode(step.outputs[0][3], DeadLetter)
    assert (letter.topic, letter.key, letter.payload) == ("frames", b"k", b"\xff\0")
    assert letter.headers == [("h", b"\xfe")]


def test_a_dead_letter_is_bounded_whatever_was_refused(step):
    huge = Incoming("frames", None, bytes(MAX_PAYLOAD + 1))
    dead_letter(step, "\ud800" * 9999, "why", "x" * 9999, huge)
    letter = decode(step.outputs[0][3], DeadLetter)
    assert (letter.payload, len(letter.detail), len(letter.subject)) == (None, MAX_TEXT, MAX_TEXT)


def test_a_sweep_is_ordered_on_every_partition_of_hosts_and_repos(step):
    step.partitions = {"hosts-commands": 2, "repos-commands": 3}
    start_sweep(step, "gap")
    assert len({output[:2] for output in step.outputs}) == 5
    assert decode(step.outputs[0][3], Sweep) == Sweep(reason="gap", at=START)
