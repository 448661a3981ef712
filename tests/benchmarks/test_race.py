"""The race's fixture of real frames, and its verdicts."""

from io import BytesIO
from statistics import mean

import pytest

from benchmarks.fixture import Fixture, Recipe, _record_deep_repos, _record_network
from benchmarks.race import against_goals
from streams.simulator.data.car import read_car
from streams.simulator.data.cbor import decode


def recorded(record, recipe):
    fixture = Fixture(recipe, [], [], 0)
    record(fixture, BytesIO())
    return fixture


@pytest.mark.slow
def test_deep_repos_commit_in_turns_with_frames_of_real_size_and_no_padding():
    fixture = recorded(_record_deep_repos, Recipe(100, 0, 200, deep=True))
    assert [frame.did for frame in fixture.frames] == [repo.did for repo in fixture.repos] * 2
    messages = [frame.numbered(1) for frame in fixture.frames]
    assert 5100 < mean(map(len, messages)) < 5700
    for message in messages:
        root, blocks = read_car(decode(message, decode(message)[1])[0]["blocks"])
        linked = b"".join([root, *(block for _, block in blocks)])
        assert all(cid in linked for cid, _ in blocks)


def test_the_checksum_of_a_shorter_race_is_that_of_a_shorter_fixture():
    long, short = (recorded(_record_network, Recipe(3, 30, commits)) for commits in (60, 10))
    assert long.checksum_after(10) == short.checksum != long.checksum


def test_a_goal_is_judged_only_under_the_settings_that_it_was_set_for():
    medians = {
        "channel": {"Live, commits/s": 3000, "Paced, cores": 1.1, "Paced, delay p99, ms": 40},
        "tap": {"Live, commits/s": 900, "Paced, cores": 0.5},
    }
    ratio = "Live, commits/s: 3.33 x Tap"
    assert against_goals(medians, [], usual_sizes=True) == [
        f"{ratio} (goal 3.2: met)",
        "Paced, delay p99, ms: 40.00 (goal 50: met)",
        "Paced, cores: 1.10 (goal 1: missed)",
    ]
    assert against_goals(medians, ["--partitions", "repos=32"], usual_sizes=True) == [
        ratio,
        "Paced, cores: 1.10 (goal 1.2: met)",
    ]
    assert against_goals(medians, [], usual_sizes=False) == [ratio]


def test_few_cores_do_not_count_if_it_fell_behind():
    medians = {"channel": {"Paced, cores": 0.7, "Paced, delay p99, ms": 9000}}
    assert against_goals(medians, ["--partitions", "repos=32"], usual_sizes=True) == [
        "Paced, cores: 0.70 (goal 1.2: missed, as it fell behind)"
    ]
