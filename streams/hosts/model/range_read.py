"""Reading part of a repo by `getRecord` and `getBlocks`: which request comes next. No I/O.

A read lives in memory, and its requests are attempts at its job, which stays queued until the read
is over. After a crash it begins again.

The host keeps only the blocks of its present tree, and one unknown CID may fail a whole call. So
after a failure the commit is read again, and the walk goes on from there with the blocks at hand.
A block is lost once it has twice been refused alone, while the host served another.
"""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable
from typing import NamedTuple, TypeVar

from streams.atproto.data.car import Blocks, read_blocks, read_car
from streams.atproto.data.cid import cid_bytes, cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.limits import MAX_COLLECTIONS, MAX_EXPORT_BLOCKS
from streams.atproto.repo.commits import SignedCommit, read_commit
from streams.atproto.repo.mst import Lookup
from streams.atproto.repo.ranges import (
    MAX_LOST_BLOCKS,
    CollectionEdges,
    KeyRanges,
    Leaf,
    RangeFetch,
    walk_ranges,
)
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future, is_nsid, is_path
from streams.hosts.model.methods import (
    ABSENCE_PROOFS,
    Manner,
    Setback,
    Way,
    failing,
    refused_body,
    setback_of,
)
from streams.hosts.model.queue import Work, WorkKind
from streams.hosts.model.wanted_keys import ranges_of
from streams.messages import Cause
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.urls import xrpc

GET_RECORD = "getRecord"
GET_BLOCKS = "getBlocks"
MAX_CIDS = 100  # in one call: a URL of 6.6 KB, under the 8 KB that proxies usually allow
MAX_SETBACKS = 30  # and two for each lost block, and one for each thousand that arrive

_FEW_PATHS = 4  # up to here, a proof for each takes fewer requests than a walk
_SOME_RECORD_KEY = "2222222222222"
_SOME_PATH = "app.bsky.actor.profile/self"
# What `auto` weighs, in records of an export.
_REQUEST_COST = 80
_RANGED_RECORD_COST = 2.3  # its bytes, its CID in a URL, and its share of a request


class Query(NamedTuple):
    method: str
    url: str


T = TypeVar("T")
Asking = Generator[Query, Outcome, T]


class _WayFailed(Exception):
    def __init__(self, setback: Setback) -> None:
        self.setback = setback


class RangeRead:
    """Send `query`, and give its outcome to `take`, until there is none.

    Then it has a `setback`, or `prefers_export`, or else a `commit` and all that the host has of
    the wanted blocks. Whoever moves `blocks` out of memory sets `spooled` to find them.
    """

    def __init__(
        self,
        host: str,
        work: Work,
        *,
        lacks: Collection[str],
        max_cids: int,
        max_bytes: int,
        may_export: bool,
        now: float,
    ) -> None:
        self.work = work
        self.blocks: Blocks = {}
        self.spooled: Lookup = lambda _cid: None
        self.on_close: Callable[[], object] = lambda: None
        self.size = 0
        self.commit: SignedCommit | None = None
        self.collections: list[str] = []  # for a job that asks for them
        self.setback: Setback | None = None
        self.prefers_export = False
        # What it has learnt of the host.
        self.lacks: set[str] = set()
        self.learnt_max_cids = 0
        self._host = host
        # A redirect may have led to a path below the host's root.
        self._base = work.url.partition("/xrpc/")[0] if "/xrpc/" in work.url else host
        self._lacked = set(lacks)
        self._failed: set[str] = {way for way in work.tried if way is Way.LATEST_COMMIT}
        self._max_bytes = max_bytes
        self._may_export = may_export
        self._now = now
        self._batch = max_cids
        self._count = 0
        self._strikes: Counter[bytes] = Counter()
        self._lost: set[bytes] = set()
        self._path = _first_path(work)
        self._steps = self._read()
        self.query: Query | None = next(self._steps)

    def take(self, outcome: Outcome, now: float) -> None:
        """Go on from the outcome of `query`. One that is the host's or the account's is not due."""
        self._now = now
        try:
            self.query = self._steps.send(outcome)
        except StopIteration:
            self.query = None
        except _WayFailed as failed:
            self.query, self.setback = None, failed.setback
        except Invalid as error:
            self.query, self.setback = None, self._refused(error)

    def lookup(self, cid: bytes) -> bytes | None:
        block = self.blocks.get(cid)
        return self.spooled(cid) if block is None else block

    def close(self) -> None:
        self.blocks = {}
        self.on_close()

    def _read(self) -> Asking[None]:
        work = self.work
        commit = yield from self._find_commit()
        if work.kind is WorkKind.DESCRIBE:
            edges = CollectionEdges()
            commit = yield from self._walk(commit, edges)
            self.collections = self._collections(commit, edges)
        elif work.kind is not WorkKind.HEAD:
            commit = yield from self._prove_paths(commit)
            commit = yield from self._walk(commit, ranges_of(work.filter, work.paths))
        self.commit = commit

    # The commit.

    def _find_commit(self) -> Asking[SignedCommit]:
        ways = {GET_RECORD: self._by_proof, Way.LATEST_COMMIT.value: self._by_latest_commit}
        order = sorted(ways, key=self._doubt)
        setbacks: list[Setback] = []
        for name in order:
            if setbacks and name in self._failed:
                continue
            try:
                return (yield from ways[name]())
            except _WayFailed as failed:
                setbacks.append(failed.setback)
            except Invalid as error:
                setbacks.append(self._refused(error))
            self._failed.add(name)
        if ABSENCE_PROOFS in self.lacks and (yield from self._find_a_record()):
            self._failed.discard(GET_RECORD)
            return (yield from self._by_proof())
        raise _WayFailed(max(setbacks, key=_weight))

    def _doubt(self, name: str) -> tuple[bool, bool]:
        # A path that was hinted at is likely to be there.
        unproven = name == GET_RECORD and ABSENCE_PROOFS in self._lacked and not self.work.paths
        return name in self._failed, name in self._lacked or unproven

    def _by_proof(self) -> Asking[SignedCommit]:
        collection, _, rkey = self._path.partition("/")
        outcome = yield self._query("sync", GET_RECORD, collection=collection, rkey=rkey)
        if isinstance(outcome, Reply) and outcome.error == "RecordNotFound":
            self.lacks.add(ABSENCE_PROOFS)
        root, blocks = read_car(self._answer(outcome, GET_RECORD).body)
        commit = self._checked(root, blocks.get(root))
        self._keep(blocks, blocks)
        return commit

    def _by_latest_commit(self) -> Asking[SignedCommit]:
        cid = b""
        for _ in range(3):  # a write between the two calls removes the commit that was named
            outcome = yield self._query("sync", Way.LATEST_COMMIT)
            named = (self._answer(outcome, Way.LATEST_COMMIT).json() or {}).get("cid")
            refused, cid = cid, cid_bytes(named if isinstance(named, str) else "")
            if cid == refused:
                break
            if self.lookup(cid) is None:
                yield from self._get_blocks([cid])
            if block := self.lookup(cid):
                return self._checked(cid, block)
        detail = f"{self._host} does not serve the commit that it calls its latest"
        raise _WayFailed(failing(Cause.CUT, detail))

    def _find_a_record(self) -> Asking[bool]:
        """Aim `getRecord` at a path that is there, for a host that proves no absence."""
        outcome = yield self._query("repo", Way.DESCRIBE)
        match outcome.json() if isinstance(outcome, Reply) else None:
            case {"collections": [str(collection), *_]} if is_nsid(collection):
                outcome = yield self._query("repo", "listRecords", collection=collection, limit=1)
        match outcome.json() if isinstance(outcome, Reply) else None:
            case {"records": [{"uri": str(uri)}, *_]}:
                self._path = uri.removeprefix(f"at://{self.work.name}/")
                return is_path(self._path)
        return False

    def _checked(self, cid: bytes, block: bytes | None) -> SignedCommit:
        commit = read_commit(cid, block, self.work.name)
        # A check of a head or of collections may have no key. It replaces an unsigned answer.
        if self.work.key and not commit.signed_by(public_key(self.work.key)):
            raise Invalid(Fault.BAD_SIGNATURE, f"It is not signed by the key of {commit.did}.")
        if is_far_future(commit.rev, self._now):
            raise Invalid(Fault.FUTURE_REV, f"Its rev, {commit.rev}, lies in the future.")
        return commit

    # The tree.

    def _prove_paths(self, commit: SignedCommit) -> Asking[SignedCommit]:
        """Ask for a proof of each of a few paths. The walk fetches whatever these leave open."""
        paths = self.work.paths
        if len(paths) > _FEW_PATHS and GET_BLOCKS not in self._lacked:
            return commit
        for path in paths[1:]:
            fetch = RangeFetch(self.lookup, commit.root, KeyRanges(paths=[path]))
            if GET_RECORD not in self._failed and fetch.missing(1):
                self._path = path
                try:
                    commit = yield from self._by_proof()
                except (_WayFailed, Invalid):
                    break
        return commit

    def _walk(self, commit: SignedCommit, ranges: KeyRanges) -> Asking[SignedCommit]:
        fetch = RangeFetch(self.lookup, commit.root, ranges, self._lost)
        setbacks, absent = 0, list[bytes]()
        while cids := fetch.missing(self._batch):
            if self._may_export and _export_is_cheaper(fetch):
                self.prefers_export = True
                break
            cids = [cid for cid in cids if cid in self._strikes] or cids
            before, batch = absent, self._batch
            yield from self._get_blocks(cids)
            absent = self._absent(cids)
            if not absent or self._batch < batch:
                continue
            setbacks += 1
            if setbacks > MAX_SETBACKS + 2 * len(self._lost) + self._count // 1000:
                detail = f"the repo at {self._host} changes faster than it can be read"
                raise _WayFailed(failing(Cause.CUT, detail))
            latest = yield from self._find_commit()
            moved, commit = latest.root != commit.root, latest
            if moved:
                fetch = RangeFetch(self.lookup, commit.root, ranges, self._lost)
                absent = [cid for cid in fetch.missing(self._batch) if cid in absent]
            # A write explains a failure, unless the same blocks failed before it too.
            if absent and (not moved or set(absent) & set(before)):
                yield from self._check_get_blocks(commit)
                yield from self._find_lost(self._absent(absent))
        return commit

    def _check_get_blocks(self, commit: SignedCommit) -> Asking[None]:
        """No block counts as lost unless the host serves another: its commit, or its root."""
        for _ in range(3):
            for cid in (commit.root, commit.cid):
                outcome = yield self._blocks_query([cid])
                if cid in _blocks_in(outcome):
                    return
            latest = yield from self._find_commit()
            if latest.cid == commit.cid:
                break
            commit = latest
        self._answer(outcome, GET_BLOCKS)
        raise _WayFailed(failing(Cause.CUT, f"{GET_BLOCKS} at {self._host}: it gives no blocks"))

    def _find_lost(self, cids: list[bytes]) -> Asking[None]:
        """Halve a group that failed, until the blocks that fail it are alone."""
        half = (len(cids) + 1) // 2
        for group in filter(None, (cids[:half], cids[half:])):
            yield from self._get_blocks(group)
            absent = self._absent(group)
            if len(group) > 1:
                yield from self._find_lost(absent)
            elif absent:
                self._strike(*absent)

    def _strike(self, cid: bytes) -> None:
        self._strikes[cid] += 1
        if self._strikes[cid] == 2:
            self._lost.add(cid)
        if len(self._lost) > MAX_LOST_BLOCKS:
            detail = f"{self._host} has lost over {MAX_LOST_BLOCKS} blocks of the repo"
            raise _WayFailed(failing(Cause.UNREADABLE, detail))

    def _get_blocks(self, cids: list[bytes]) -> Asking[None]:
        outcome = yield self._blocks_query(cids)
        self._keep(_blocks_in(outcome), cids)
        if isinstance(outcome, Failure):
            if outcome.kind is Trouble.TOO_LARGE and len(cids) > 1:
                self._batch = min(self._batch, len(cids) // 2)
        elif outcome.status in (414, 431) and len(cids) > 1:
            self._batch = self.learnt_max_cids = min(self._batch, len(cids) // 2)
        elif not outcome.ok and setback_of(outcome, "", "").how is Manner.LACKING:
            self._answer(outcome, GET_BLOCKS)

    def _absent(self, cids: list[bytes]) -> list[bytes]:
        return [cid for cid in cids if self.lookup(cid) is None]

    def _keep(self, blocks: Blocks, wanted: Iterable[bytes]) -> None:
        for cid in wanted:
            if cid in blocks and self.lookup(cid) is None:
                self.blocks[cid] = blocks[cid]
                self.size += len(cid) + len(blocks[cid])
                self._count += 1
        if self.size > self._max_bytes or self._count > MAX_EXPORT_BLOCKS:
            detail = f"the wanted part of the repo at {self._host} is over the limit of an export"
            raise _WayFailed(refused_body(Fault.TOO_LARGE, detail))

    def _collections(self, commit: SignedCommit, edges: KeyRanges) -> list[str]:
        names: dict[str, None] = {}
        for item in walk_ranges(self.lookup, commit.root, edges):
            if not isinstance(item, Leaf):
                raise Invalid(Fault.INCOMPLETE, f"Tree node {cid_text(item.cid)} is missing.")
            if is_path(path := item.key.decode("latin-1")):
                names[path.partition("/")[0]] = None
            if len(names) > MAX_COLLECTIONS:
                raise Invalid(Fault.TOO_LARGE, f"It has over {MAX_COLLECTIONS:,} collections.")
        return list(names)

    # Requests.

    def _query(self, group: str, method: str, **parameters: str | int | list[str]) -> Query:
        parameters = {"repo" if group == "repo" else "did": self.work.name} | parameters
        return Query(method, xrpc(self._base, f"com.atproto.{group}.{method}", **parameters))

    def _blocks_query(self, cids: list[bytes]) -> Query:
        return self._query("sync", GET_BLOCKS, cids=list(map(cid_text, cids)))

    def _answer(self, outcome: Outcome, method: str) -> Reply:
        if isinstance(outcome, Reply) and outcome.status == 200:
            return outcome
        setback = setback_of(outcome, method, self._host)
        if setback.how is Manner.LACKING and isinstance(outcome, Reply) and not outcome.refused:
            self.lacks.add(method)
        raise _WayFailed(setback)

    def _refused(self, error: Invalid) -> Setback:
        return refused_body(error.fault, f"What {self._host} sent of the repo is refused. {error}")


def _first_path(work: Work) -> str:
    """A path whose proof lies on the way to what is wanted."""
    if work.paths:
        return work.paths[0]
    for pattern in work.filter.patterns:
        collection = pattern[:-1] + "a.a" if pattern.endswith("*") else pattern
        return f"{collection}/{_SOME_RECORD_KEY}"
    return _SOME_PATH


def _blocks_in(outcome: Outcome) -> Blocks:
    try:
        return read_blocks(outcome.body) if isinstance(outcome, Reply) and outcome.ok else {}
    except Invalid:
        return {}


def _export_is_cheaper(fetch: RangeFetch) -> bool:
    return 0 < fetch.total_estimate < _REQUEST_COST + _RANGED_RECORD_COST * fetch.wanted_estimate()


def _weight(setback: Setback) -> tuple[bool, int]:
    """Of several failures, the one that says most stands for all."""
    return setback.cause is Cause.SIGNATURE, list(Manner).index(setback.how)
