"""Each benchmark still runs, at a tiny size. Its counts are checked, and never its times."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.readers import Reader
from tests.support.shared import ROOT


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    # Only fixtures go to this cache: the broker's jars stay where they are.
    env = os.environ | {"BENCHMARK_FIXTURES": str(tmp_path_factory.mktemp("fixtures"))}

    def run(command):
        argv = [sys.executable, "-m", *f"benchmarks.{command} --json".split()]
        done = subprocess.run(argv, cwd=ROOT, env=env, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)["figures"]

    return run


@pytest.mark.slow
def test_the_race_reads_every_event(figures):
    sizes = "--runs 1 --repos 20 --records 1000 --burst 200 --rate 100 --seconds 1"
    columns = figures(f"race {sizes}")
    assert {name: each["Events read"] for name, each in columns.items()} == {
        "channel": 1300,
        "topic": 1300,
    }
    assert columns["channel"]["Peak MB: broker"] > 0


@pytest.mark.slow
def test_one_phase_runs_alone_on_real_frames(figures):
    sizes = "--runs 1 --repos 5 --burst 200 --rate 20 --seconds 1"
    (column,) = figures(f"race --real-frames --only channel --phase paced {sizes}").values()
    assert "Paced, cores" in column
    assert "Live, commits/s" not in column


@pytest.mark.slow
def test_the_bill_counts_an_app_s_notes_and_not_the_other_commits(figures):
    sizes = "--repos 30 --records 600 --users 3 --unwanted 300 --seconds 1"
    bill = figures(f"bill {sizes}")["standpipe"]
    assert bill["Events read"] == 3 * 5 + 3 + 1 + 20
    assert 3 < bill["Requests until synced"] < 30 + 3
    assert 0 < bill["Bytes while live"] < 300 * 500


@pytest.mark.slow
def test_the_plc_directory_is_copied(figures):
    (column,) = figures("plc_export --operations 3000").values()
    assert column["Operations a second"] > 0


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_copied_rows_are_taken_for_tracked_repos(figures):
    million = figures("scale million --size 0.002")["million"]
    assert (million["Tracked repos"], million["Retries waiting"]) == (2004, 200)


@pytest.mark.slow
def test_a_deployment_is_repartitioned_backed_up_and_restored(figures):
    columns = figures("move --repos 8")
    assert columns["Restore"]["Messages"] > 800
    assert columns["Back up"]["File MB"] > 0


@pytest.mark.slow
def test_the_writer_fills_both_databases(figures):
    columns = figures("scale database --size 0.002")
    assert [round(each["Links a record"]) for each in columns.values()] == [1, 1]


@pytest.mark.slow
def test_the_queries_page_through_a_popular_subject(figures):
    for column in figures("queries --records 8000 --requests 3").values():
        assert column["Items of getBacklinkDids"] == 396
        assert column["Items of getManyToMany"] == 4 * 396


def test_an_event_is_counted_once_wherever_the_socket_splits_it():
    event = b'{"live":true,"did":"did:plc:a","rev":"3n5j5zlnvz72n","collection":"a.b.c","rkey":"k"}'
    for cut in range(len(event)):
        reader = Reader(keep=True)
        reader.arrivals = {}
        for part in (event[:cut], event[cut : cut + 2], event[cut + 2 :]):
            reader.take(part)
        assert (reader.count, list(reader.arrivals)) == (1, ["3n5j5zlnvz72n"])
        assert reader.first_seen("k") >= reader.counted_at
