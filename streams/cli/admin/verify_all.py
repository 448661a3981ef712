"""`standpipe verify --all`: the topic against the record index, and then against the network.

It takes one partition at a time, on disk. A repo that is being written to differs for a moment, in
other records each time, so a difference counts only if a second look finds it too.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from itertools import groupby, takewhile

from streams.atproto.data.cid import cid_text
from streams.cli.admin.compare import (
    STATUS_WRONG,
    Comparison,
    Difference,
    Wanted,
    corrections,
    judge,
)
from streams.cli.admin.host_jobs import HostJobs
from streams.cli.connect.partition_copy import PartitionCopy
from streams.messages import Head, JobFailed, Message, Page, Track, Untrack
from streams.repos.audit import topic_copy
from streams.repos.model.repo import REPOS
from streams.repos.tables import records
from streams.runtime.cluster.control import Control
from streams.scope import Filter

# Differences that are held for a second look: from the index, and from the network in one repo.
MAX_SUSPECTS = 20_000
MAX_OF_A_FETCH = 2000
MAX_SUSPECT_REPOS = 100
# Marks, in the copy of the table, the repos whose result is known.
_REPORTED = b"\0reported/"


@dataclass
class _Fetch:
    comparison: Comparison
    upto: str = ""


@dataclass
class PartitionCheck:
    """`report` gets each repo's result once. With `repair`, corrections are sent through it."""

    copy: PartitionCopy
    wanted: Filter
    settle: float
    repair: Control | None
    report: Callable[[Comparison], None]
    progress: Callable[[str], None]
    _current: Comparison | None = field(default=None, init=False)

    async def run(self, jobs: HostJobs | None) -> None:
        await self.copy.catch_up(self.progress)
        await self._compare_with_index()
        if jobs:
            await self._compare_with_network(jobs)
            return
        for did in self._unreported():
            if (repo := REPOS.get(self.copy.table, did)) and (repo.tracked or repo.records):
                self.report(Comparison(did, repo.records))

    async def _compare_with_index(self) -> None:
        table, topic = self.copy.table, self.copy.topic
        suspects: list[tuple[str, str]] = []
        did, compared = topic_copy.next_did(table, topic, ""), 0
        while did is not None:
            suspects += [(did, "")] * bool(self._against_index(did, ""))
            after = ""
            while after != records.END:
                window, held = topic_copy.side_by_side(table, topic, did, after)
                paths = {path for path, _ in held.items() ^ window.entries.items()}
                suspects += [(did, path) for path in sorted(paths)]
                after, compared = window.upto, compared + len(held)
                if len(suspects) > MAX_SUSPECTS:
                    await self._look_again(suspects)
                self.progress(f"compared {compared:,} records with the index")
            did = topic_copy.next_did(table, topic, did)
        await self._look_again(suspects)
        self._end_current()

    async def _look_again(self, suspects: list[tuple[str, str]]) -> None:
        if not suspects:
            return
        await asyncio.sleep(self.settle)
        await self.copy.catch_up()
        found = []
        for did, group in groupby(suspects, lambda suspect: suspect[0]):
            differences = list(filter(None, (self._against_index(*each) for each in group)))
            if not differences:
                continue
            found.append(Comparison(did, differences=differences))
            if self._current is None or self._current.did != did:
                self._end_current()
                repo = REPOS.get(self.copy.table, did)
                self._current = Comparison(did, repo.records if repo else 0)
            self._current.add(differences, MAX_OF_A_FETCH)
        await self._correct(found)
        suspects.clear()

    def _end_current(self) -> None:
        if self._current:
            self.copy.table.write({_REPORTED + self._current.did.encode(): b"\1"})
            self.report(self._current)
            self._current = None

    def _against_index(self, did: str, path: str) -> Difference | None:
        table, topic = self.copy.table, self.copy.topic
        if not path:
            repo, said = REPOS.get(table, did), topic_copy.announced(topic, did)
            if said != (repo.announced if repo else ""):
                return Difference("", "the topic lacks the account's last identity event", said)
            if repo and topic_copy.lacks_synced(topic, repo):
                return Difference("", "the topic lacks its synced event", said)
            return None
        held, indexed = topic_copy.held_at(topic, did, path), records.find(table, did, path)
        if held is None:
            return Difference(path, "missing from the topic") if indexed else None
        if records.digest(held.cid) == indexed:
            return None
        problem = "the topic has another version" if indexed else "in the topic, but not indexed"
        return Difference(path, problem, cid_text(held.cid))

    def _unreported(self) -> Iterator[str]:
        after = ""
        while dids := REPOS.names(self.copy.table, after=after, limit=1000):
            yield from (d for d in dids if not self.copy.table.get(_REPORTED + d.encode()))
            after = dids[-1]

    async def _compare_with_network(self, jobs: HostJobs) -> None:
        dids, fetched = self._unreported(), 0
        while True:
            suspects: dict[str, set[str]] = {}
            async for found in self._fetch(jobs, _while_few(dids, suspects)):
                fetched += 1
                self.progress(f"fetched {fetched:,} repos")
                if found.differences:
                    suspects[found.did] = {each.path for each in found.differences}
                else:
                    self.report(found)
            if not suspects:
                return
            await asyncio.sleep(self.settle)
            async for found in self._fetch(jobs, suspects):
                found.differences = [d for d in found.differences if d.path in suspects[found.did]]
                await self._correct([found])
                self.report(found)

    async def _fetch(self, jobs: HostJobs, dids: Iterable[str]) -> AsyncIterator[Comparison]:
        fetches: dict[str, _Fetch] = {}
        async for answer in jobs.answers(self._askable(dids), self.copy.number, self.copy.catch_up):
            did = answer.did
            if isinstance(answer, Page):
                if not answer.number:
                    fetches[did] = _Fetch(Comparison(did))
                self._compare_page(fetches[did], answer)
                if answer.final:
                    yield fetches.pop(did).comparison
                continue
            fetches.pop(did, None)
            if isinstance(answer, JobFailed):
                yield Comparison(did, error=f"it could not be fetched: {answer.detail}")
            elif isinstance(answer, Head):
                yield Comparison(did, differences=[Difference("", STATUS_WRONG[False])])

    def _askable(self, dids: Iterable[str]) -> Iterator[tuple[str, str, str]]:
        """Report the repos that are not to be fetched, and give the others."""
        for did in dids:
            repo = REPOS.get(self.copy.table, did)
            if repo is None or not (repo.tracked or repo.records):
                continue
            if repo.inactive or not repo.tracked or repo.unchained:
                self.report(Comparison(did, repo.records))  # it agrees with the index
            elif repo.resync or not repo.key:
                self.report(Comparison(did, error="its history has yet to be fetched"))
            else:
                yield did, repo.host, repo.key

    def _compare_page(self, fetch: _Fetch, page: Page) -> None:
        comparison, upto = fetch.comparison, page.upto or records.END
        if page.after != fetch.upto or (page.final and page.upto):
            comparison.error = "its host has lost part of it"
        fetch.upto = upto
        repo = REPOS.get(self.copy.table, page.did)
        until = repo.history_until if repo and repo.no_backfill else ""
        truth = Wanted(self.wanted, until).on_page(page)
        comparison.records += sum(each.due for each in truth.values())
        rows = topic_copy.held_after(self.copy.topic, page.did, page.after)
        found = (
            judge(path, held, truth.pop(path, None))
            for path, held in takewhile(lambda row: row[0] <= upto, rows)
        )
        comparison.add(filter(None, found), MAX_OF_A_FETCH)
        lacking = (judge(path, None, fetched) for path, fetched in truth.items())
        comparison.add(filter(None, lacking), MAX_OF_A_FETCH)

    async def _correct(self, comparisons: list[Comparison]) -> None:
        orders: list[tuple[str, Message]] = []
        for each in comparisons:
            mending: list[Message] = [*corrections(each)]
            if mending and REPOS.get(self.copy.table, each.did) is None:
                # It needs a row to be corrected in. The scope then decides whether it stays.
                mending = [
                    Track(did=each.did),
                    *mending,
                    Untrack(did=each.did, keep_out=False, purge=True),
                ]
            orders += [(each.did, order) for order in mending]
        if self.repair and orders:
            await self.repair.send("repos", orders)


def _while_few(dids: Iterator[str], suspects: Sized) -> Iterator[str]:
    """Take from `dids` until it is time for a second look."""
    while len(suspects) < MAX_SUSPECT_REPOS and (did := next(dids, "")):
        yield did
