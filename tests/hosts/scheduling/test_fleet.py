"""Three `hosts` workers on real Kafka crawl a network of slow and hanging hosts."""

from collections import Counter

import pytest

from streams.simulator.model.hosts import RateLimit
from streams.simulator.server import Simulator
from tests.support.instance import Workers

pytestmark = pytest.mark.slow

PARTITIONS = 3
ACTIVE = 'standpipe_partitions{role="hosts",state="active"}'
QUEUED = 'standpipe_queue_depth{queue="export"}'
LIMIT = 4
MAX_PENDING, PAGE = 20, 10


class Fleet:
    def __init__(self, sim):
        self.net = net = sim.network
        self.slow, self.hanging = net.pdses[:4], net.pdses[4]
        self.dids = [did for pds in self.slow for did in net.populate(60, 120, pds=pds)]
        net.populate(5, pds=self.hanging)
        net.fault(self.hanging, "hang")
        # The relay names the hosts and no repo, so that each listing's pace is its own host's.
        net.relay.dids.clear()
        for pds in self.slow:
            pds.rate_limit = RateLimit(limit=40, window=2)
            net.fault(pds, "delay", method="getRepo", seconds=0.5)
        self.app = None

    def reading(self, worker, series):
        lines = self.app.http.get(f"{worker.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


@pytest.fixture(scope="module")
def fleet(kafka, module_prefix, tmp_path_factory):
    """The whole crawl. On the way a repo is added by hand, and a busy worker is killed."""
    with Simulator(seed=5, pdses=5) as sim:
        fleet = Fleet(sim)
        net = fleet.net
        settings = {
            "workers": {"hosts": 3},
            "partitions": {"hosts": PARTITIONS, "identity": 1, "repos": 1},
            "host_concurrency": LIMIT,
            "page_size": PAGE,
            "max_pending": MAX_PENDING,
            "resume_pending": 10,
        }
        folder = tmp_path_factory.mktemp("fleet")
        with Workers(folder, kafka, module_prefix, sim, static=False, **settings) as fleet.app:
            app = fleet.app
            workers = [each for each in app.workers() if each.role == "hosts"]
            app.wait_for(lambda: [fleet.reading(each, ACTIVE) for each in workers] == [1, 1, 1])
            app.post("/admin/pause", {"activities": ["backfill"]})
            app.http.patch("/admin/config", json={"mode": "full"}).raise_for_status()
            app.wait_for(lambda: app.metric("standpipe_listings", state="backlog") == 4)
            fleet.listed_when_paused = [len(net.requests("listRepos", host=p)) for p in fleet.slow]
            app.wait_for(lambda: app.metric("standpipe_queue_depth", queue="export") == 80)
            fleet.by_hand = net.create_account(pds=fleet.slow[0], records=3, listed=False)
            app.post("/admin/repos/add", {"dids": [fleet.by_hand]})
            app.wait_for(lambda: app.metric("standpipe_queue_depth", queue="export") == 81)
            app.post("/admin/resume", {"activities": ["backfill"]})
            app.wait_for(lambda: len(app.fold().synced) >= 30)
            victim = max(workers, key=lambda each: fleet.reading(each, QUEUED))
            victim.kill()
            victim.wipe()
            fleet.synced_at_kill = len(app.fold().synced)
            app.wait_for_truth([*fleet.dids, fleet.by_hand])
            yield fleet


def test_no_repo_is_missed_when_a_worker_is_killed(fleet):
    assert fleet.synced_at_kill < len(fleet.dids)
    assert set(fleet.app.fold().synced) == {*fleet.dids, fleet.by_hand}


def test_no_hosts_limits_are_passed_as_the_host_counts_them(fleet):
    assert [pds.peak_in_flight for pds in fleet.slow] == [LIMIT] * 4
    assert fleet.hanging.peak_in_flight <= LIMIT
    assert not any(request.status == 429 for pds in fleet.slow for request in pds.requests)


def test_the_killed_workers_cursors_move_to_another(fleet):
    for pds in fleet.slow:
        pages = Counter(
            each.params.get("cursor") for each in fleet.net.requests("listRepos", host=pds)
        )
        assert pages[None] == 1
        assert pages.total() <= len(pages) + 1


def test_a_listing_pauses_at_max_pending(fleet):
    assert fleet.listed_when_paused == [MAX_PENDING // PAGE] * 4


def test_a_did_added_by_hand_goes_ahead_of_the_queue(fleet):
    assert fleet.net.requests("getRepo", host=fleet.slow[0])[0].did == fleet.by_hand


def test_a_hanging_host_is_banned(fleet):
    app = fleet.app
    app.wait_for(lambda: app.get("/admin/hosts", troubled=True)["items"])
    [view] = app.get("/admin/hosts", troubled=True)["items"]
    assert (view["host"], view["reason"]) == (fleet.hanging.url, "banned after a failure (timeout)")
