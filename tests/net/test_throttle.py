from email.utils import formatdate

import pytest

from streams.net import throttle as rules
from streams.net.outcomes import Failure, Reply, Trouble
from streams.net.throttle import Throttle, Verdict
from streams.settings import Settings

SETTINGS = Settings()
NOW = 1_800_000_000
OK = Reply("", 200)
TIMEOUT = Failure("", Trouble.TIMEOUT, "")
DOWN = Failure("", Trouble.CONNECT, "")


def see(throttle, outcome, at=NOW, started=None, **more):
    return rules.observe(throttle, outcome, SETTINGS, started=started or at, now=at, **more)


def budget(remaining, limit=100, reset=NOW + 99):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return Reply("", 200, {f"ratelimit-{name}": str(value) for name, value in values.items()})


def test_timeouts_grow_and_the_third_in_a_row_bans():
    throttle = Throttle()
    steps = [(rules.timeout(throttle, SETTINGS), see(throttle, TIMEOUT, NOW + n)) for n in range(3)]
    assert steps == [(3, Verdict.AGAIN), (6, Verdict.AGAIN), (12, Verdict.BANNED)]
    assert rules.start_at(throttle, throttle.calls, NOW + 2, in_flight=0) == NOW + 17


def test_requests_that_time_out_together_count_once():
    throttle = Throttle()
    assert {see(throttle, TIMEOUT, NOW + 3, started=NOW) for _ in range(10)} == {Verdict.AGAIN}
    assert rules.timeout(throttle, SETTINGS) == 6


def test_a_success_clears_the_counts():
    throttle = Throttle()
    see(throttle, TIMEOUT)
    see(throttle, OK)
    assert throttle == Throttle()
    assert rules.forget_at(throttle) <= NOW


@pytest.mark.parametrize(
    "outcome",
    [DOWN, Failure("", Trouble.TLS, ""), *(Reply("", n) for n in (502, 503, 504, 522, 530))],
)
def test_what_bans_at_once(outcome):
    throttle = Throttle()
    assert see(throttle, outcome) is Verdict.BANNED
    assert rules.forget_at(throttle) is None


@pytest.mark.parametrize("outcome", [Reply("", 500), Reply("", 404), Failure("", Trouble.CUT, "")])
def test_what_is_the_requests_own_fault(outcome):
    assert see(Throttle(), outcome) is Verdict.ANSWERED


def test_bans_double_to_five_minutes_and_grow_to_six_hours_for_a_dead_host():
    throttle, now, lengths = Throttle(), NOW, []
    for _ in range(2000):
        see(throttle, DOWN, now)
        lengths.append(throttle.banned_until - now)
        now = throttle.banned_until
    assert lengths[:8] == [15, 30, 60, 120, 240, 300, 300, 300]
    assert max(lengths) == pytest.approx(lengths[-1]) == 6 * 3600


def test_only_a_probe_ends_or_renews_a_ban():
    throttle = Throttle()
    see(throttle, DOWN)
    assert see(throttle, DOWN, NOW + 1, started=NOW - 1) is Verdict.AGAIN
    assert see(throttle, OK, NOW + 1, started=NOW - 1) is Verdict.ANSWERED
    assert throttle.banned_until == NOW + 15
    assert see(throttle, OK, NOW + 15) is Verdict.RECOVERED
    assert throttle == Throttle()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7", "ratelimit-reset": str(NOW + 99)}, 7),
        ({"retry-after": formatdate(NOW + 30, usegmt=True)}, 30),
        ({"ratelimit-reset": str(NOW + 99)}, 100),
        ({"ratelimit-reset": "20"}, 21),
        ({}, 60),
        ({"retry-after": "nan", "ratelimit-reset": "soon"}, 60),
        ({"retry-after": "0"}, 1),
        ({"retry-after": "9" * 30}, 86400),
    ],
)
def test_how_long_a_429_pauses(headers, seconds):
    throttle = Throttle()
    assert see(throttle, Reply("", 429, headers)) is Verdict.PAUSED
    assert rules.start_at(throttle, throttle.exports, NOW, in_flight=0) == NOW + seconds


def test_a_pause_is_never_shortened():
    throttle = Throttle()
    for outcome in (Reply("", 429), Reply("", 429, {"retry-after": "1"}), OK):
        see(throttle, outcome)
    assert throttle.paused_until == NOW + 60


def test_a_budget_slows_requests_down_before_it_runs_out():
    throttle = Throttle()
    see(throttle, budget(50))
    assert rules.start_at(throttle, throttle.calls, NOW, in_flight=0, last_start=NOW) <= NOW
    see(throttle, budget(9))
    see(throttle, budget(10))  # overtaken
    assert rules.start_at(throttle, throttle.calls, NOW, in_flight=0, last_start=NOW) == NOW + 10
    assert rules.start_at(throttle, throttle.calls, NOW, in_flight=9) == NOW + 100
    assert rules.start_at(throttle, throttle.calls, NOW + 100, in_flight=9) <= NOW + 100


def test_a_late_reply_from_the_last_window_does_not_spend_the_new_one():
    throttle = Throttle()
    see(throttle, budget(99))
    see(throttle, budget(0, reset=NOW))
    assert rules.start_at(throttle, throttle.calls, NOW, in_flight=0) <= NOW


def test_exports_have_a_budget_of_their_own():
    throttle = Throttle()
    see(throttle, budget(0), export=True)
    assert rules.start_at(throttle, throttle.calls, NOW, in_flight=0) <= NOW
    assert rules.start_at(throttle, throttle.exports, NOW, in_flight=0) == NOW + 100
