"""The role's tasks over real sockets, files and processes, on the broker-less cluster."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from streams import metrics
from streams.hosts.export import downloads, paging, publish, range_reads, verifier_pool
from streams.hosts.export.verifier_pool import HUGE_BYTES, VerifierDied, Verifiers
from streams.hosts.export.verifier_process import VerifyRequest
from streams.hosts.jobs import results
from streams.hosts.role import Hosts
from streams.hosts.scheduling import admission
from streams.messages import Cancel, Cause, DeadLetter, HostBack, Job, JobFailed, JobKind, Page
from streams.runtime.api.step import MAX_BYTES
from streams.runtime.testing import Cluster
from streams.scope import Filter
from streams.settings import Settings
from streams.simulator.model.hosts import RateLimit
from streams.simulator.server import Simulator
from tests.hosts.harness import signing_key
from tests.support.instance import network_settings
from tests.support.waiting import async_wait_until


@pytest.fixture(scope="module")
def sim():
    with Simulator(seed=3) as sim:
        notes = {f"com.example.note/{n:04}": {"text": f"{n} " * 1000} for n in range(700)}
        sim.large = sim.network.create_account(records=notes)
        sim.small = sim.network.create_account(records=20)
        assert len(sim.network.export(sim.large)) > admission.SMALL_EXPORT_BYTES
        yield sim


class Rig:
    def __init__(self, sim, folder, **settings):
        self.net = sim.network
        self.net.clear_faults()
        self.net.forget_requests()
        self.spool = folder / "spool"
        self.hosts = Hosts(Settings(**network_settings(sim), data_dir=folder, **settings))
        self.cluster = Cluster(self.hosts.role, partitions={"hosts": 2})
        self.admission = self.hosts.scheduler.admission

    def export(self, did, number=1, host=None):
        key, host = signing_key(self.net, did), host or self.net.truth(did).pds
        job = Job(host=host, did=did, kind=JobKind.EXPORT, id=number, key=key)
        self.cluster.feed("jobs", job.host, job)
        return job

    def pds(self, did):
        return self.net.host(self.net.truth(did).pds)

    def files(self):
        return sorted(path.suffix for path in self.spool.glob("*/*"))

    def pages(self, did):
        pages = (Page.decode(each.value) for each in self.cluster.messages("snapshots"))
        return [page for page in pages if page.did == did]

    async def synced(self, did):
        await async_wait_until(lambda: any(page.upto is None for page in self.pages(did)))
        paths = [path for page in self.pages(did) for path in page.paths]
        assert paths == sorted(self.net.truth(did).cids)

    async def failure(self):
        [failure] = await async_wait_until(lambda: self.cluster.decoded("retries", JobFailed))
        return failure


@pytest.fixture
def held_up(monkeypatch):
    """No verifier answers until the event is set."""
    go, verify = asyncio.Event(), Verifiers.verify

    async def later(*arguments):
        await go.wait()
        return await verify(*arguments)

    monkeypatch.setattr(Verifiers, "verify", later)
    return go


async def test_a_large_export_is_verified_in_the_pool_and_holds_up_no_other(sim, tmp_path, held_up):
    rig = Rig(sim, tmp_path)
    async with rig.cluster.running():
        rig.export(sim.large)
        await async_wait_until(lambda: ".car" in rig.files())
        assert rig.admission.spool_bytes == len(rig.net.export(sim.large))
        rig.export(sim.small)
        await rig.synced(sim.small)
        held_up.set()
        await rig.synced(sim.large)
        await async_wait_until(lambda: rig.files() == [] and rig.admission.spool_bytes == 0)
    sizes = [len(page.encode()) for page in rig.pages(sim.large)]
    assert len(sizes) > 4
    assert all(size == pytest.approx(paging.PAGE_BYTES, rel=0.02) for size in sizes[:-1])


async def test_a_large_export_that_lacks_one_block_sends_no_page(sim, tmp_path):
    rig = Rig(sim, tmp_path)
    rig.net.fault(rig.pds(sim.large), "incomplete")
    rig.net.fault(rig.pds(sim.large), "missing", method="getBlocks", status=501)
    async with rig.cluster.running():
        rig.export(sim.large)
        assert (await rig.failure()).cause is Cause.CUT
        await async_wait_until(lambda: rig.files() == [])
    assert rig.pages(sim.large) == []


@pytest.mark.parametrize("size", ["small", "large"])
async def test_where_exports_are_refused_a_repo_comes_by_ranges(
    sim, tmp_path, processes, no_thread, size
):
    rig, did = Rig(sim, tmp_path), getattr(sim, size)
    rig.net.fault(rig.pds(did), "missing", method="getRepo", status=501)
    async with rig.cluster.running():
        rig.export(did)
        await rig.synced(did)
        await async_wait_until(lambda: rig.files() == [] and rig.admission.spool_bytes == 0)
    assert len(processes) == (size == "large")


@pytest.mark.parametrize("limit", [None, "budget", "rate"])
async def test_a_walk_waits_for_checkpoints_only_near_a_limit(sim, tmp_path, monkeypatch, limit):
    pds, recorded = sim.network.host(sim.network.truth(sim.large).pds), []
    rig = Rig(sim, tmp_path, host_rate={pds.url: 50} if limit == "rate" else {})
    monkeypatch.setattr(pds, "rate_limit", RateLimit(20, 1) if limit == "budget" else None)
    rig.net.fault(pds, "missing", method="getRepo", status=501)

    def on_outcome(step, **named):
        recorded.append(named["attempt"])
        return results.on_outcome(step, **named)

    monkeypatch.setattr(range_reads, "on_outcome", on_outcome)
    async with rig.cluster.running():
        rig.export(sim.large)
        await rig.synced(sim.large)
    walk = [each.status for each in pds.requests if each.method != "getRepo"]
    assert (set(walk), len(recorded)) == ({200}, len(walk) if limit else 1)
    assert rig.cluster.count(metrics.REQUESTS, "getBlocks", "ok") == len(walk) - 1 > 7


async def test_cancelling_a_large_read_by_ranges_removes_its_file(sim, tmp_path, held_up):
    rig = Rig(sim, tmp_path)
    rig.net.fault(rig.pds(sim.large), "missing", method="getRepo", status=501)
    async with rig.cluster.running():
        job = rig.export(sim.large)
        await async_wait_until(rig.files)
        rig.cluster.feed("jobs", job.host, Cancel(host=job.host, did=job.did, kind=job.kind, id=1))
        held_up.set()
        await async_wait_until(lambda: rig.files() == [] and not rig.admission.connections)
    assert rig.cluster.messages("retries") == []


async def test_a_small_export_that_stands_for_many_pages_is_verified_in_the_pool(
    sim, tmp_path, processes
):
    same = {f"com.example.note/{n}": {"text": "x" * 100_000} for n in range(100)}
    did = sim.network.create_account(records=same)
    assert len(sim.network.export(did)) < admission.SMALL_EXPORT_BYTES
    rig = Rig(sim, tmp_path)
    async with rig.cluster.running():
        rig.export(did)
        await rig.synced(did)
    assert len(processes) == 1


async def test_a_whole_file_is_reused_after_a_restart_and_others_are_removed(
    sim, tmp_path, held_up
):
    rig = Rig(sim, tmp_path)
    async with rig.cluster.running():
        rig.export(sim.large)
        await async_wait_until(lambda: ".car" in rig.files())
    [whole] = rig.spool.glob("*/*.car")
    for name in (f"{whole.stem}.1.part", "other.2.pages", "unknown.car"):
        whole.with_name(name).write_bytes(b"left by a crash")
    held_up.set()
    async with rig.cluster.running():
        await rig.synced(sim.large)
        await async_wait_until(lambda: rig.files() == [])
    assert len(rig.net.requests("getRepo")) == 1


async def test_cancelling_stops_a_download_and_removes_its_file(sim, tmp_path):
    rig = Rig(sim, tmp_path, stall_timeout=600)
    rig.net.fault(rig.pds(sim.large), "stall")
    async with rig.cluster.running():
        job = rig.export(sim.large)
        await async_wait_until(lambda: rig.files() == [".part"] and rig.admission.spool_bytes)
        rig.cluster.feed("jobs", job.host, Cancel(host=job.host, did=job.did, kind=job.kind, id=1))
        await async_wait_until(lambda: rig.files() == [] and not rig.admission.connections)
    assert rig.cluster.messages("retries") == []


@pytest.mark.parametrize(
    ("fault", "cause", "reason"),
    [("stall", Cause.CUT, "incomplete"), ("gzip-bomb", Cause.UNREADABLE, "too-large")],
)
async def test_a_stalled_or_oversize_download_is_refused(sim, tmp_path, fault, cause, reason):
    rig = Rig(sim, tmp_path, stall_timeout=1.5, max_export_bytes="1MB")
    rig.net.fault(rig.pds(sim.small), fault)
    async with rig.cluster.running():
        rig.export(sim.small)
        assert (await rig.failure()).cause is cause
    assert [each.reason for each in rig.cluster.decoded("dead-letters", DeadLetter)] == [reason]
    assert rig.files() == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
async def test_a_full_disk_pauses_downloads_and_loses_nothing(sim, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(admission, "_DISK_REST", 0.2)
    full = True

    class OnFullDisk(downloads.Spooled):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            if full:
                self.folder.mkdir(parents=True, exist_ok=True)
                self.car.symlink_to("/dev/full")

    monkeypatch.setattr(downloads, "Spooled", OnFullDisk)
    rig = Rig(sim, tmp_path)
    async with rig.cluster.running():
        rig.export(sim.large)
        await async_wait_until(lambda: len(rig.net.requests("getRepo")) >= 2)
        [problem] = await async_wait_until(lambda: rig.cluster.query("hosts", "problems").items)
        assert "No space left on device" in problem.message
        full = False
        await rig.synced(sim.large)
    first, second, *_ = rig.net.requests("getRepo")
    assert second.time - first.time >= 0.2
    assert rig.cluster.messages("retries") == []
    assert caplog.text.count("No space left on device") == 1


async def test_exports_wait_while_repos_lags(sim, tmp_path):
    rig = Rig(sim, tmp_path, max_snapshot_lag=10)
    rig.cluster.lags["repos", "snapshots"] = 11
    async with rig.cluster.running():
        rig.export(sim.small)
        await async_wait_until(lambda: rig.admission.repos_lags)
        job = rig.export(sim.large)
        rig.cluster.feed("jobs", job.host, job.model_copy(update={"kind": JobKind.HEAD}))
        await async_wait_until(lambda: rig.cluster.messages("heads"))
        assert rig.net.requests("getRepo", did=sim.large) == []
        rig.cluster.lags.clear()
        await rig.synced(sim.large)


async def test_a_new_grant_clears_refusals_and_an_unreadable_file_does_not(sim, tmp_path, caplog):
    grants, pds = tmp_path / "grants.yaml", sim.network.host(sim.network.truth(sim.small).pds)
    grants.write_text(f"{pds.url}: old-secret\n")
    rig = Rig(sim, tmp_path, grants_file=grants)
    rig.net.fault(pds, "status", status=401, count=1)
    async with rig.cluster.running():
        rig.export(sim.small)
        assert (await rig.failure()).cause is Cause.REFUSED
        grants.write_text("{{{")
        await async_wait_until(lambda: "not valid YAML" in caplog.text)
        rig.export(sim.small, 2)
        assert (await rig.failure()).cause is Cause.REFUSED
        grants.write_text(f"{pds.url}: new-secret\n")
        await async_wait_until(lambda: rig.cluster.decoded("repos-commands", HostBack))
        rig.export(sim.small, 3)
        await rig.synced(sim.small)
    sent = [request.headers["authorization"] for request in pds.requests]
    assert sent == ["Bearer old-secret", "Bearer new-secret"]


async def test_no_grant_follows_a_redirect(sim, tmp_path):
    grants, front = tmp_path / "grants.yaml", sim.network.relay
    grants.write_text("".join(f"{host.url}: secret\n" for host in sim.network.hosts))
    rig = Rig(sim, tmp_path, grants_file=grants)
    async with rig.cluster.running():
        rig.export(sim.small, host=front.url)
        await rig.synced(sim.small)
    assert ["authorization" in each.headers for each in front.requests] == [True]
    assert ["authorization" in each.headers for each in rig.pds(sim.small).requests] == [False]


def request_for(sim, folder, name, *, endless=False):
    """With `endless`, the export is a pipe that nobody writes to."""
    car = folder / f"{name}.car"
    if endless:
        os.mkfifo(car)
    else:
        car.write_bytes(sim.network.export(sim.small))
    key = signing_key(sim.network, sim.small)
    order = paging.ExportSpec(did=sim.small, job=1, key=key, filter=Filter(), now=4e9)
    return VerifyRequest(order=order, car=car, pages=folder / f"{name}.pages")


@pytest.fixture
def processes(monkeypatch):
    started, start = [], asyncio.create_subprocess_exec

    async def noted(*arguments, **options):
        started.append(await start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noted)
    return started


@pytest.fixture
def no_thread(monkeypatch):
    monkeypatch.setattr(verifier_pool, "THREAD_BYTES", 0)


async def test_a_process_is_started_only_when_the_thread_falls_behind(sim, tmp_path, processes):
    verifiers = Verifiers(1)

    async def verify(count):
        requests = [request_for(sim, tmp_path, number) for number in range(count)]
        work = (verifiers.verify(each, verifier_pool.THREAD_BYTES, (0, 0)) for each in requests)
        assert {each.report.fault for each in await asyncio.gather(*work)} == {None}
        assert len({each.pages.read_bytes() for each in requests}) == 1

    await verify(4)
    assert processes == []
    await verify(5)
    assert len(processes) == 1
    await verifiers.close()


async def test_cancelling_stops_the_thread_and_waits_for_it(sim, tmp_path, monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def endless(_request, on_page):
        began.set()
        try:
            while True:
                on_page(b"")
        finally:
            ended.set()

    monkeypatch.setattr(verifier_pool, "serve", endless)
    task = asyncio.create_task(Verifiers(1).verify(request_for(sim, tmp_path, "any"), 1, (0, 0)))
    await async_wait_until(began.is_set)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert ended.is_set()


async def test_a_verifier_serves_by_rank_and_ends_when_idle(sim, tmp_path, processes, no_thread):
    verifiers, finished = Verifiers(1, idle_seconds=1), []

    async def verify(rank):
        response = await verifiers.verify(request_for(sim, tmp_path, rank), 1, (rank, 0))
        finished.append((rank, response.report.fault))

    await asyncio.gather(*map(verify, (3, 2, 1)))
    assert finished == [(3, None), (1, None), (2, None)]
    [process] = processes
    await asyncio.wait_for(process.wait(), 60)
    await verifiers.close()


async def test_a_huge_export_leaves_a_verifier_for_others(sim, tmp_path, processes, no_thread):
    verifiers = Verifiers(1)
    endless = request_for(sim, tmp_path, "huge", endless=True)
    huge = asyncio.create_task(verifiers.verify(endless, HUGE_BYTES + 1, (0, 0)))
    await async_wait_until(lambda: processes)
    assert (await verifiers.verify(request_for(sim, tmp_path, "other"), 1, (2, 0))).report
    processes[0].send_signal(signal.SIGKILL)
    with pytest.raises(VerifierDied, match="status -9"):
        await huge
    await verifiers.close()
    assert all(process.returncode is not None for process in processes)


def test_a_verifier_imports_neither_the_settings_nor_the_metrics():
    code = "import sys, streams.hosts.export.verifier_process; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"streams.settings", "streams.metrics"}.intersection(loaded)


def test_a_busy_verifier_ends_with_its_worker(sim, tmp_path):
    line = request_for(sim, tmp_path, "endless", endless=True).model_dump_json() + "\n"
    command = [sys.executable, "-m", "streams.hosts.export.verifier_process"]
    subprocess.run(command, input=line, text=True, timeout=60, check=True)


async def test_pages_of_large_records_are_published_in_bounded_steps(sim, tmp_path, monkeypatch):
    same = {f"com.example.note/{n:02}": {"text": "x" * 950_000} for n in range(12)}
    did, sizes = sim.network.create_account(records=same), []

    def send_pages(step, *arguments, **named):
        sent = publish.send_pages(step, *arguments, **named)
        sizes.append(step.size)
        return sent

    monkeypatch.setattr(downloads, "send_pages", send_pages)
    rig = Rig(sim, tmp_path)
    async with rig.cluster.running():
        rig.export(did)
        await rig.synced(did)
    assert max(sizes) < MAX_BYTES
