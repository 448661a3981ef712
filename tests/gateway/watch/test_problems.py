import logging
from types import SimpleNamespace

from prometheus_client import REGISTRY

from streams.gateway.watch.problems import ProblemLedger, RoleProblems, disk, sentence
from streams.runtime.cluster.peers import Unavailable
from streams.views.problems import Problem


def problem(kind="repos-failed", since=0, **more):
    return Problem(kind=kind, since=since, message="It is wrong.", remedy="Mend it.", **more)


def counted(kind):
    return REGISTRY.get_sample_value("standpipe_problems", {"kind": kind})


def test_partitions_problems_merge_by_kind_and_subject():
    found = [problem(since=9, count=2), problem(since=5, count=1000), problem(since=7, subject="a")]
    first, second = ProblemLedger(0).update(found, 10, healthy=True)
    assert (first.since, sentence(first)) == (5, "It is wrong (1,002 in all).")
    assert (second.subject, sentence(second)) == ("a", "It is wrong.")
    assert found[1].count == 1000


def test_a_problem_is_logged_at_its_start_now_and_then_and_at_its_end(caplog):
    caplog.set_level(logging.INFO, "streams")
    ledger = ProblemLedger(0)
    for now in range(10, 700, 10):
        [held] = ledger.update([problem(since=now)], now, healthy=True)
    assert (held.since, counted("repos-failed")) == (10, 1)
    assert ledger.update([], 700, healthy=True) == []
    assert counted("repos-failed") == 0
    assert caplog.messages == [
        "It is wrong. Mend it.",
        "It is wrong. Mend it. (61 times in 10 min)",
        "This problem is over: It is wrong.",
    ]


def test_a_start_is_not_logged_as_a_problem_unless_it_lasts(caplog):
    ledger = ProblemLedger(0)
    assert ledger.update([problem("role-not-working")], 5, healthy=False)
    assert caplog.messages == []
    ledger.update([problem("role-not-working")], 65, healthy=False)
    assert len(caplog.messages) == 1


async def test_a_problem_stands_while_its_partition_is_away_and_an_old_worker_has_none():
    answers = {"repos": {"items": [problem().model_dump()]}}

    async def ask(role, _query, partition):
        answer = answers.get(role, Unavailable("it has no such query"))
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def none():
        return []

    peers = SimpleNamespace(ask=ask, problems=none, partitions=lambda _: 1)
    roles = RoleProblems(SimpleNamespace(peers=peers))
    assert await roles.gather() == [problem()]
    answers["repos"] = Unavailable("it does not answer")
    assert await roles.gather() == [problem()]
    del answers["repos"]
    assert await roles.gather() == []


def test_a_disk_is_nearly_full_below_both_a_size_and_a_share(tmp_path, monkeypatch):
    for free, total, full in [(9e8, 1e11, True), (9e8, 2e9, False), (2e9, 1e12, False)]:
        usage = SimpleNamespace(free=free, total=total)
        monkeypatch.setattr("shutil.disk_usage", lambda _, usage=usage: usage)
        found = [each.message for each in disk(tmp_path / "gateway-0", 0)]
        assert found == [f"The disk of {tmp_path} has only 900 MB left."] * full
