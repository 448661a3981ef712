"""A simulated network, recorded once and kept in the user's cache.

Signing and hashing cost the simulator more than verifying costs a contender, so none of that may
happen during a measurement.
"""

import gc
import os
import pickle
import sys
import zlib
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from streams.simulator.model.frames import Frame
from streams.simulator.network import Network

PDSES = 8
_FORMAT = 2
_EPOCH = 1_760_000_000


class Recipe(NamedTuple):
    """The same recipe always gives the same bytes."""

    repos: int
    records: int
    commits: int = 0
    seed: int = 0

    @property
    def path(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = os.environ.get("BENCHMARK_FIXTURES") or cache / "standpipe" / "benchmarks"
        return Path(folder, "-".join(map(str, (_FORMAT, *self))))


class Repo(NamedTuple):
    """An account as it is before the first commit."""

    did: str
    pds: int
    rev: str
    head: str
    records: int
    document: dict[str, Any]
    export: slice  # where its gzipped CAR lies in the fixture's file of exports


@dataclass
class Fixture:
    recipe: Recipe
    repos: list[Repo]
    frames: list[Frame]  # one-operation commits
    checksum: int  # of the records that exist after the last of them

    @property
    def exports(self) -> Path:
        return self.recipe.path.with_suffix(".exports")


def checksum(records: Iterable[tuple[str, str]]) -> int:
    """A sum over `DID/PATH` and CID, whatever their order."""
    return sum(zlib.crc32(f"{name} {cid}".encode()) for name, cid in records)


def load(*recipes: Recipe) -> list[Fixture]:
    """Read fixtures from the cache, first generating those that it lacks."""
    if missing := [recipe for recipe in recipes if not recipe.path.exists()]:
        records = sum(recipe.records for recipe in missing)
        print(f"Generating {records:,} records in {missing[0].path.parent}", file=sys.stderr)
        with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
            list(pool.map(_generate, missing))
    fixtures = [pickle.loads(recipe.path.read_bytes()) for recipe in recipes]
    gc.freeze()  # a collection that walked them would show as a contender's delay
    return fixtures


def _generate(recipe: Recipe) -> None:
    gc.disable()
    ticks = count()
    network = Network(recipe.seed, pdses=PDSES, clock=lambda: _EPOCH + next(ticks) / 1000)
    network.relay.log.window = recipe.commits
    # Tap resolves handles in the public DNS and nowhere else, so no account has one.
    dids = network.populate(recipe.repos, recipe.records, handles=False)
    fixture = Fixture(recipe, [], [], 0)
    recipe.path.parent.mkdir(parents=True, exist_ok=True)
    with fixture.exports.open("wb") as exports:
        for did in dids:
            start, truth = exports.tell(), network.truth(did)
            exports.write(network.export(did, gzipped=True))
            pds, extent = network.pdses.index(network.host(truth.pds)), slice(start, exports.tell())
            fixture.repos.append(
                Repo(
                    did,
                    pds,
                    truth.rev,
                    truth.commit,
                    len(truth.cids),
                    network.document(did),
                    extent,
                )
            )
    for _ in range(recipe.commits):
        network.random_write()
    fixture.frames = [entry.frame for entry in network.relay.log.entries]
    fixture.checksum = checksum(
        (f"{did}/{path}", cid) for did in dids for path, cid in network.truth(did).cids.items()
    )
    draft = recipe.path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(fixture))
    draft.replace(recipe.path)
