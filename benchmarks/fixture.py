"""A simulated network, recorded once and kept in the user's cache.

Signing and hashing cost the simulator more than verifying costs a contender, so none of that may
happen during a measurement.
"""

import gc
import os
import pickle
import sys
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any, BinaryIO, NamedTuple

from benchmarks.deep_repos import DeepRepo
from streams.simulator.data.cbor import decode
from streams.simulator.data.identifiers import cid_text
from streams.simulator.data.keys import SigningKey
from streams.simulator.data.repository import Repository
from streams.simulator.model.accounts import Account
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
    deep: bool = False
    """The repos are `DeepRepo`s, whatever `records` says, and they commit in turns."""

    @property
    def path(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = os.environ.get("BENCHMARK_FIXTURES") or cache / "standpipe" / "benchmarks"
        records = "deep" if self.deep else self.records
        return Path(folder, f"{_FORMAT}-{self.repos}-{records}-{self.commits}-{self.seed}")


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

    def checksum_after(self, commits: int) -> int:
        """The checksum of the records that exist after only so many of the frames."""
        total = self.checksum
        for frame in self.frames[commits:]:
            message = frame.numbered(0)
            body, _ = decode(message, decode(message)[1])
            for operation in body["ops"]:
                for side, sign in (("cid", -1), ("prev", +1)):
                    if cid := operation.get(side):
                        name = f"{frame.did}/{operation['path']}"
                        total += sign * checksum([(name, cid_text(cid))])
        return total


def checksum(records: Iterable[tuple[str, str]]) -> int:
    """A sum over `DID/PATH` and CID, whatever their order."""
    return sum(zlib.crc32(f"{name} {cid}".encode()) for name, cid in records)


def load(*recipes: Recipe) -> list[Fixture]:
    """Read fixtures from the cache, first generating those that it lacks."""
    if missing := [recipe for recipe in recipes if not recipe.path.exists()]:
        repos = sum(recipe.repos for recipe in missing)
        print(f"Generating {repos:,} repos in {missing[0].path.parent}", file=sys.stderr)
        with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
            list(pool.map(_generate, missing))
    fixtures = [pickle.loads(recipe.path.read_bytes()) for recipe in recipes]
    gc.freeze()  # a collection that walked them would show as a contender's delay
    return fixtures


def _generate(recipe: Recipe) -> None:
    gc.disable()
    fixture = Fixture(recipe, [], [], 0)
    recipe.path.parent.mkdir(parents=True, exist_ok=True)
    with fixture.exports.open("wb") as exports:
        (_record_deep_repos if recipe.deep else _record_network)(fixture, exports)
    draft = recipe.path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(fixture))
    draft.replace(recipe.path)


def _record_network(fixture: Fixture, exports: BinaryIO) -> None:
    recipe, ticks = fixture.recipe, count()
    network = Network(recipe.seed, pdses=PDSES, clock=lambda: _EPOCH + next(ticks) / 1000)
    network.relay.log.window = recipe.commits
    # Tap resolves handles in the public DNS and nowhere else, so no account has one.
    dids = network.populate(recipe.repos, recipe.records, handles=False)
    for did in dids:
        truth, extent = network.truth(did), _append(exports, network.export(did, gzipped=True))
        pds, document = network.pdses.index(network.host(truth.pds)), network.document(did)
        fixture.repos.append(
            Repo(did, pds, truth.rev, truth.commit, len(truth.cids), document, extent)
        )
    for _ in range(recipe.commits):
        network.random_write()
    fixture.frames = [entry.frame for entry in network.relay.log.entries]
    fixture.checksum = checksum(
        (f"{did}/{path}", cid) for did in dids for path, cid in network.truth(did).cids.items()
    )


def _record_deep_repos(fixture: Fixture, exports: BinaryIO) -> None:
    """One repo at a time, with all its commits, so that only one is ever in memory."""
    recipe, random = fixture.recipe, Random(fixture.recipe.seed)
    hosts = Network(recipe.seed, pdses=PDSES).pdses
    frames: dict[int, Frame] = {}
    for number in range(recipe.repos):
        # The same shares of curves and of legacy documents as in a simulated network.
        key = SigningKey("p256" if number % 16 == 5 else "k256", random)
        deep, pds = DeepRepo(random, key, _EPOCH), random.randrange(PDSES)
        repo, head = deep.repo, deep.repo.head
        document = Account(repo.did, repo, hosts[pds], None, number % 16 == 3, True).document()
        extent = _append(exports, repo.export(gzipped=True))
        fixture.repos.append(
            Repo(repo.did, pds, head.rev, cid_text(head.cid), len(repo.cids), document, extent)
        )
        # In turns, a cache that drops the least recently used has lost a repo by its next commit.
        for turn in range(number, recipe.commits, recipe.repos):
            frames[turn] = deep.write(_EPOCH + (turn + 1) / 1000)
        fixture.checksum += checksum(_records(repo))
    fixture.frames = [frames[turn] for turn in range(recipe.commits)]


def _records(repo: Repository) -> Iterator[tuple[str, str]]:
    return ((f"{repo.did}/{path}", cid_text(cid)) for path, cid in repo.cids.items())


def _append(file: BinaryIO, data: bytes) -> slice:
    start = file.tell()
    return slice(start, start + file.write(data))
