"""A small app on a busy relay: it tracks one repo in a hundred."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from benchmarks.contenders import Standpipe
from benchmarks.fixture import load
from benchmarks.playback import Playback
from benchmarks.report import Columns, by_process
from benchmarks.scale.sizes import Sizes
from benchmarks.trial import Trial, staged, started
from streams.runtime.kafka.topics import declared

# Kafka applies retention once a minute, so the stream must last for several.
_DISK_SECONDS, _DISK_RATE = 300, 2000
_PARTITION_BYTES, _SEGMENT_BYTES = 16_000_000, 4_000_000


async def run(sizes: Sizes) -> Columns:
    """The cost of a frame that is not wanted, against one that is."""
    (fixture,) = load(sizes.base)
    async with staged(Standpipe, Playback([fixture])) as standpipe, started(standpipe) as trial:
        await trial.backfill()
        wanted = await trial.burst(len(fixture.frames))
    async with staged(Standpipe, Playback([fixture])) as standpipe, started(standpipe) as trial:
        tracked = await _track_few(trial)
        ours = [at for at, frame in enumerate(fixture.frames) if frame.did in tracked]
        # The last frame is a wanted one, so that an event marks the end.
        frames, events = ours[-1] + 1, len(ours)
        async with trial.expecting(events) as mixed:
            standpipe.playback.release(frames)
    unwanted = {
        process: (seconds - events * wanted.cpu[process] / wanted.count) / (frames - events) * 1e6
        for process, seconds in mixed.cpu.items()
    }
    return {
        "wanted": {
            "Frames/s": wanted.rate,
            "us a frame": wanted.microseconds,
            **by_process("us a frame", wanted.cpu, 1e6 / wanted.count),
        },
        "not wanted": {
            "Frames/s": frames / mixed.seconds,
            "us a frame": sum(unwanted.values()),
            **by_process("us a frame", unwanted),
        },
    }


async def disk(sizes: Sizes) -> Columns:
    """The disk of such an app over five minutes, with a low limit on `frames`."""
    playback = Playback(load(sizes.base))
    limits = f"frames:retention.bytes={_PARTITION_BYTES},frames:segment.bytes={_SEGMENT_BYTES}"
    limited = partial(Standpipe, options=["--topic-config", limits])
    frames, rest = [], []
    async with staged(limited, playback) as standpipe, started(standpipe) as trial:
        await _track_few(trial)
        for _ in range(sizes.of(_DISK_SECONDS)):
            playback.release(_DISK_RATE)
            await asyncio.sleep(1)
            frames.append(_megabytes(standpipe.data_dir, "kafka/data/*.frames-*/*"))
            rest.append(_megabytes(standpipe.data_dir, "**/*") - frames[-1])
    frame_bytes = sum(len(frame.numbered(1)) for frame in playback.frames) / len(playback.frames)
    figures = {
        "Frames received, MB": playback.released * frame_bytes / 1e6,
        "Limit of `frames`, MB": _PARTITION_BYTES * declared().partitions["repos"] / 1e6,
    }
    for name, series in (("`frames`", frames), ("All else", rest)):
        for fifth in range(5):
            part = series[fifth * len(series) // 5 :][: len(series) // 5 or 1]
            figures[f"{name}, most MB in part {fifth + 1} of 5"] = max(part)
    return {"disk": figures}


async def _track_few(trial: Trial) -> set[str]:
    repos = trial.contender.playback.repos[::100]
    async with trial.expecting(sum(repo.records for repo in repos)):
        await trial.contender.ask("/admin/repos/add", {"dids": [repo.did for repo in repos]})
    return {repo.did for repo in repos}


def _megabytes(folder: Path, pattern: str) -> float:
    size = 0
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            size += path.stat().st_blocks * 512
    return size / 1e6
