"""The collection index: every collection of every tracked repo, wanted or not.

Each repo has one row that lists its collections. While its account is served, it also appears
under each of them, so that a page of `listReposByCollection` never has to skip anything.
"""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby, islice

from streams.repos.model.repo import Repo
from streams.repos.tables.seen import note_seen
from streams.runtime.api.rows import SEP, KeySet, Keyspace
from streams.runtime.api.step import Step, Table

_OF_REPO = Keyspace("collections")
_BY_COLLECTION = KeySet("collection")


def collections_of(table: Table, did: str) -> set[str]:
    value = table.get(_OF_REPO.key(did))
    return set() if value is None else set(value[1:].decode().split())


def set_collections(step: Step, repo: Repo, names: set[str]) -> None:
    note_seen(step, names)
    before = collections_of(step, repo.did)
    if names == before:
        return
    if names:
        step.put(_OF_REPO.key(repo.did), b"\1" + SEP.join(sorted(names)).encode())
    else:
        _OF_REPO.delete(step, repo.did)
    if repo.in_directory:
        _show(step, repo.did, names - before, shown=True)
        _show(step, repo.did, before - names, shown=False)


def set_listed(step: Step, repo: Repo, *, listed: bool) -> None:
    """Show or hide a repo under all its collections."""
    if listed != repo.in_directory:
        repo.show_in_directory(shown=listed)
        _show(step, repo.did, collections_of(step, repo.did), shown=listed)


def repos_with(table: Table, collections: Iterable[str], after: str, limit: int) -> list[str]:
    """The DIDs above `after` that have any of `collections`, each once and in order."""
    lists = [
        (name.partition(SEP)[2] for name, _ in _BY_COLLECTION.items(table, under, under + after))
        for under in {collection + SEP for collection in collections}
    ]
    return [did for did, _ in islice(groupby(merge(*lists)), limit)]


def collections_under(table: Table, prefix: str) -> Iterator[str]:
    """The collections of served repos that begin with `prefix`, each once."""
    after = ""
    while names := _BY_COLLECTION.names(table, prefix, after, limit=1):
        yield (collection := names[0].partition(SEP)[0])
        after = collection + SEP + "\x7f"


def _show(step: Step, did: str, names: set[str], *, shown: bool) -> None:
    for name in sorted(names):
        (_BY_COLLECTION.add if shown else _BY_COLLECTION.delete)(step, name + SEP + did)
