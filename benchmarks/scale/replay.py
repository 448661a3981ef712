"""A burst of commits alone, and another while ten clients read `events` from its start."""

import asyncio
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.contenders import Standpipe
from benchmarks.fixture import load
from benchmarks.playback import Playback
from benchmarks.readers import EVENTS, read_all
from benchmarks.report import Columns, Figures, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import Cost, staged, started

CLIENTS = 10


async def run(sizes: Sizes) -> Columns:
    """Ingest while ten clients replay the topic."""
    playback, loop = Playback(load(sizes.base)), asyncio.get_running_loop()
    commits = sizes.burst // 2
    with ProcessPoolExecutor(CLIENTS, get_context("spawn")) as pool:
        # Start the clients' processes now: their imports are no part of a replay.
        await asyncio.gather(*(loop.run_in_executor(pool, _wait) for _ in range(CLIENTS)))
        async with staged(Standpipe, playback) as standpipe, started(standpipe) as trial:
            await trial.backfill()
            await trial.burst(sizes.paced)  # so that neither measured burst is the first
            alone = await trial.burst(commits)
            async with trial.expecting(commits) as crowded:
                began = time.perf_counter()
                playback.release(commits)
                replays = await asyncio.gather(
                    *(loop.run_in_executor(pool, _replay, standpipe.broker) for _ in range(CLIENTS))
                )
                replay_seconds = time.perf_counter() - began
    clients = sum(seconds for _, seconds in replays)
    taken = clients + crowded.cpu["broker"] - alone.cpu["broker"]
    return {
        "alone": _figures(alone),
        "with replays": {
            **_figures(crowded),
            "Messages replayed": sum(messages for messages, _ in replays),
            "Seconds of replaying": replay_seconds,
            "CPU-seconds of the clients": clients,
            "Seconds that the burst lost": crowded.seconds - alone.seconds,
            "Seconds of all cores that replaying took": taken / (os.cpu_count() or 1),
        },
    }


def _figures(burst: Cost) -> Figures:
    return {
        "Seconds for the burst": burst.seconds,
        "us a commit, without the broker": (
            (burst.cpu_seconds - burst.cpu["broker"]) / burst.count * 1e6
        ),
        **by_process("CPU-seconds", burst.cpu),
    }


def _wait() -> None:
    time.sleep(1)


def _replay(broker: str) -> tuple[int, float]:
    """How many messages a client read, and its CPU time."""
    began = time.process_time()
    return sum(1 for _ in read_all(broker, EVENTS)), time.process_time() - began
