from streams.gateway.watch.rates import TotalsHistory
from streams.views.repos import RepoTotals, State


def totals(events, active, pending):
    states = {State.ACTIVE: active, State.PENDING: pending}
    return RepoTotals(
        states=states, tracked=0, records=0, held=0, queues={}, events=events, config_version=1
    )


def test_rates_and_the_estimate_come_from_the_recent_pace():
    history = TotalsHistory()
    assert history.events_per_second(totals(0, 0, 0), 0) is None
    for time in range(0, 1000, 5):
        done = max(0, time - 900) * 2
        history.add(totals(100 * time, done, 500 - done), 0.5, time)
    now = totals(100_000, 200, 300)
    assert history.events_per_second(now, 1000) == 100
    assert history.backfill(now, False, 1000).eta_seconds == 150
    assert [sample.events_per_second for sample in history.samples()] == [100] * 120


def test_a_stalled_backfill_has_no_estimate():
    history = TotalsHistory()
    history.add(totals(0, 5, 5), None, 0)
    assert history.backfill(totals(0, 5, 5), False, 30).eta_seconds is None
