"""Directories: which collections they are asked for, and which of them give no answer.

Each directory is listed by its own partition, but only all of them failing is a problem. So every
partition is told of each one's faults.
"""

from streams.atproto.syntax import is_nsid
from streams.hosts.model.messages import DirectoryFault
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import SEP, KeySet, Row, Rows
from streams.runtime.api.step import Step, Table
from streams.scope import Config, Discovery, Mode

MAX_SEEN_COLLECTIONS = 100  # anyone can make up a collection under any prefix


class FailingListing(Row):
    since: float
    detail: str
    unserved: bool


_SEEN = KeySet("seen-collection")  # exact collections that fit a signal's prefix
_UNANSWERED = Rows("directory-fault", FailingListing)  # by host and collection


def directories_of(config: Config) -> tuple[str, ...]:
    return config.directories or config.sources


def by_directory(config: Config) -> bool:
    """Whether the directories alone are listed. With every repo wanted, only a crawl will do."""
    return config.discovery is Discovery.DIRECTORY and config.scope.mode is Mode.SIGNAL


def seen_collections(table: Table) -> list[str]:
    return _SEEN.names(table, limit=MAX_SEEN_COLLECTIONS)


def asked_collections(table: Table, config: Config) -> list[str]:
    """The exact collections, named or seen, that are signals."""
    scope = config.scope
    known = [*scope.signals, *scope.collections, *seen_collections(table)]
    return sorted({name for name in known if not name.endswith("*") and scope.signal_in([name])})


def learn(step: Step, collection: str) -> bool:
    """Ask for a collection from now on. Returns whether that is news."""
    config = config_of(step)
    fits = is_nsid(collection) and config.scope.signal_in([collection])
    room = len(seen_collections(step)) < MAX_SEEN_COLLECTIONS
    if not (fits and room) or collection in asked_collections(step, config):
        return False
    _SEEN.add(step, collection)
    return True


def forget_unwanted(step: Step) -> None:
    for name in seen_collections(step):
        if not config_of(step).scope.signal_in([name]):
            _SEEN.delete(step, name)


def report(step: Step, host: str, collection: str, detail: str, *, unserved: bool = False) -> None:
    """Tell all partitions, if it is news, that a listing fails; with no `detail`, that it works."""
    known = unanswered(step, host, collection)
    if detail and by_directory(config_of(step)):
        news = known is None or known.unserved != unserved
    else:
        news, detail = known is not None, ""
    if news:
        fault = DirectoryFault(host=host, collection=collection, detail=detail, unserved=unserved)
        _store(step, fault)
        step.broadcast("hosts-commands", fault.encode())


def on_fault(step: Step, _context: object, fault: DirectoryFault) -> None:
    if not step.owns("jobs", fault.host):  # that partition may know better by now
        _store(step, fault)


def unanswered(table: Table, host: str, collection: str) -> FailingListing | None:
    return _UNANSWERED.get(table, host + SEP + collection)


def _store(step: Step, fault: DirectoryFault) -> None:
    name = fault.host + SEP + fault.collection
    if fault.detail:
        row = FailingListing(since=step.now, detail=fault.detail, unserved=fault.unserved)
        _UNANSWERED.put(step, name, row)
    else:
        _UNANSWERED.delete(step, name)
