"""Writes the `events` topic. The order of fields is fixed, so readers need not parse to route.

DIDs, revs, paths and handles have been checked, and hold nothing that JSON would escape.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat

import libipld

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.messages import INVALID_HANDLE
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import Repo
from streams.repos.tables.indexes import TOTALS
from streams.runtime.api.step import Headers, Output, Step

# Action, path, CID, JSON and previous CID. A delete has neither CID nor JSON, an unreadable record
# no JSON, and only a commit proves a previous CID.
RecordChange = tuple[str, str, bytes | None, bytes | None, bytes | None]


def emit_records(
    step: Step,
    repo: Repo,
    changes: Sequence[RecordChange],
    *,
    live: bool,
    repair: bool = False,
    seen: float = 0,
) -> None:
    """Write changes made at `repo.rev` and seen at `seen` or now. Keep the count of records."""
    if not changes:
        return
    flag = "true" if live else "false"
    repo_uri = f"at://{repo.did}/"
    seen_at = _datetime(seen or step.now)
    start = f'{{"type":"record","record":{{"live":{flag},"did":"{repo.did}","rev":"{repo.rev}"'
    end = f'"seen_at":"{seen_at}","repair":true' if repair else f'"seen_at":"{seen_at}"'
    partition = step.partition
    outputs: list[Output] = []
    added = 0
    for action, path, cid, record, previous in changes:
        collection, _, rkey = path.partition("/")
        uri = repo_uri + path
        key, headers = uri.encode(), _headers(collection, action)
        head = (
            f'{start},"collection":"{collection}","rkey":"{rkey}","action":"{action}",'
            f'"uri":"{uri}",{end}'
        ).encode()
        if previous:
            head = b'%b,"prev_cid":"%b"' % (head, cid_text(previous).encode())
        if cid is None:
            # The tombstone lets compaction erase the record, and stands in for the delete then.
            facts = {
                "rev": repo.rev,
                "live": flag,
                "seen_at": seen_at,
                "repair": repair and "true",
                "prev_cid": previous and cid_text(previous),
            }
            told = [(name, fact.encode()) for name, fact in facts.items() if fact]
            outputs.append(("events", partition, key, head + b"}}", headers))
            outputs.append(("events", partition, key, None, [*headers, *told]))
            added -= 1
            continue
        link = cid_text(cid).encode()
        if record is None:
            value = b'%b,"cid":"%b"}}' % (head, link)
        else:
            value = b'%b,"record":%b,"cid":"%b"}}' % (head, record, link)
        outputs.append(("events", partition, key, value, headers))
        added += action == "create"
    step.extend(outputs)
    repo.count_records(added)
    repo.note_change()
    if repo.valueless:
        repo.note_valueless(set(repo.valueless).difference(change[1] for change in changes))
    _count(step, "live" if live else "backfill", len(changes))


def emit_read(
    step: Step, repo: Repo, changes: Sequence[RecordChange], *, live: bool, repair: bool = False
) -> None:
    """Write changes that a page shows, noting those whose block the PDS may have lost."""
    emit_records(step, repo, changes, live=live, repair=repair)
    if lost := [path for _, path, cid, record, _ in changes if record is None and cid]:
        repo.note_valueless([*repo.valueless, *lost])


def emit_history(
    step: Step, repo: Repo, paths: list[str], cids: list[bytes], records: list[bytes]
) -> None:
    """What `emit_records` writes for creates that are not live, a collection at a time.

    Nearly every record of a backfill comes this way. `paths` are in order, and not empty.
    """
    repo_uri = f"at://{repo.did}/"
    start = f'{{"type":"record","record":{{"live":false,"did":"{repo.did}","rev":"{repo.rev}"'
    after_uri = f'","seen_at":"{_datetime(step.now)}","record":'.encode()
    keys = (repo_uri + f"\n{repo_uri}".join(paths)).encode().split(b"\n")
    links, join = _base32(cids), b"".join
    for collection, span in _collections(paths):
        to_rkey = f'{start},"collection":"{collection}","rkey":"'.encode()
        to_uri, rkey_at = b'","action":"create","uri":"', len(repo_uri) + len(collection) + 1
        values = [
            join(
                (to_rkey, key[rkey_at:], to_uri, key, after_uri, record, b',"cid":"b', link, b'"}}')
            )
            for key, record, link in zip(keys[span], records[span], links[span], strict=True)
        ]
        headers = repeat(_headers(collection, "create"))
        step.extend(zip(repeat("events"), repeat(step.partition), keys[span], values, headers))
    repo.count_records(len(paths))
    repo.note_change()
    if repo.valueless:
        repo.note_valueless(set(repo.valueless).difference(paths))
    _count(step, "backfill", len(paths))


def _collections(paths: list[str]) -> Iterator[tuple[str, slice]]:
    """Each collection among sorted paths, and where its paths lie."""
    start = 0
    while start < len(paths):
        collection, slash, _ = paths[start].partition("/")
        end = bisect_left(paths, collection + "0", start) if slash else start + 1  # "0" follows "/"
        yield collection, slice(start, end)
        start = end


def _base32(cids: list[bytes]) -> tuple[bytes, ...]:
    """`cid_text` of each, less its "b", in one call: padded to 40 bytes, a CID is 64 digits."""
    text = libipld.encode_multibase("b", b"\0\0\0\0".join([*cids, b""])).encode()
    return struct.Struct("58s6x" * len(cids)).unpack_from(text, 1)


def announce(step: Step, repo: Repo) -> None:
    """Write the account's handle and status, if they are known and have changed.

    The first event of an account that is served waits for its handle; nothing else does.
    A deleted account shows no handle, so that compaction leaves none.
    """
    if repo.status is HostingStatus.UNKNOWN or not (repo.handle or repo.announced or repo.inactive):
        return
    handle = (
        repo.handle if repo.handle and repo.status is not HostingStatus.DELETED else INVALID_HANDLE
    )
    if repo.announced == (news := f"{handle} {repo.status}"):
        return
    told = repo.announced.partition(" ")[::2]
    changed = [b"handle"] * (told[0] != handle) + [b"status"] * (told[1] != repo.status)
    if not (repo.announced or repo.heard_of or repo.inactive):
        changed = []  # it only goes with the history
    repo.note_announced(news)
    active = "false" if repo.inactive else "true"
    body = f'"did":"{repo.did}","handle":"{handle}","is_active":{active},"status":"{repo.status}"'
    _emit(step, "identity", repo.did, body, ("changed", b",".join(changed)))


def emit_synced(step: Step, repo: Repo) -> None:
    _emit(step, "synced", f"{repo.did}#synced", f'"did":"{repo.did}","rev":"{repo.rev}"')


def _emit(step: Step, kind: str, key: str, body: str, *more: tuple[str, bytes]) -> None:
    value = f'{{"type":"{kind}","{kind}":{{{body},"seen_at":"{_datetime(step.now)}"}}}}'.encode()
    step.extend([("events", step.partition, key.encode(), value, [("type", kind.encode()), *more])])
    _count(step, kind, 1)


@lru_cache(maxsize=1024)
def _headers(collection: str, action: str) -> Headers:
    return [("type", b"record"), ("collection", collection.encode()), ("action", action.encode())]


@lru_cache(maxsize=64)  # frames come in batches, which share a time
def _datetime(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _count(step: Step, kind: str, amount: int) -> None:
    step.count(metrics.EVENTS, kind, amount=amount)
    TOTALS.add(step, "events", amount)
