"""Writes the `events` topic. The order of fields is fixed, so readers need not parse to route.

DIDs, revs, paths and handles have been checked, and hold nothing that JSON would escape.
"""

from collections.abc import Sequence

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.messages import INVALID_HANDLE
from streams.repos.model.hosting import HostingStatus
from streams.repos.model.repo import Repo
from streams.repos.tables.indexes import TOTALS
from streams.runtime.api.step import Output, Step

# Action, path, CID and JSON. A delete has neither of the last two; an unreadable record no JSON.
RecordChange = tuple[str, str, bytes | None, bytes | None]


def emit_records(step: Step, repo: Repo, changes: Sequence[RecordChange], *, live: bool) -> None:
    """Write changes made at `repo.rev`, and keep the repo's count of records."""
    if not changes:
        return
    flag = "true" if live else "false"
    uri = f"at://{repo.did}/"
    start = f'{{"type":"record","record":{{"live":{flag},"did":"{repo.did}","rev":"{repo.rev}"'
    partition = step.partition
    outputs: list[Output] = []
    added = 0
    for action, path, cid, record in changes:
        collection, _, rkey = path.partition("/")
        key = (uri + path).encode()
        head = f'{start},"collection":"{collection}","rkey":"{rkey}","action":"{action}"'.encode()
        if cid is None:
            # The tombstone lets compaction erase the record, and stands in for the delete then.
            headers = [("rev", repo.rev.encode()), ("live", flag.encode())]
            outputs.append(("events", partition, key, head + b"}}", ()))
            outputs.append(("events", partition, key, None, headers))
            added -= 1
            continue
        link = cid_text(cid).encode()
        if record is None:
            value = b'%b,"cid":"%b"}}' % (head, link)
        else:
            value = b'%b,"record":%b,"cid":"%b"}}' % (head, record, link)
        outputs.append(("events", partition, key, value, ()))
        added += action == "create"
    step.extend(outputs)
    repo.count_records(added)
    repo.note_change()
    if repo.valueless:
        repo.note_valueless(set(repo.valueless).difference(change[1] for change in changes))
    _count(step, "live" if live else "backfill", len(changes))


def emit_read(step: Step, repo: Repo, changes: Sequence[RecordChange], *, live: bool) -> None:
    """Write changes that a page shows, noting those whose block the PDS may have lost."""
    emit_records(step, repo, changes, live=live)
    if lost := [path for _, path, cid, record in changes if record is None and cid]:
        repo.note_valueless([*repo.valueless, *lost])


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
    repo.note_announced(news)
    active = "false" if repo.inactive else "true"
    body = f'"did":"{repo.did}","handle":"{handle}","is_active":{active},"status":"{repo.status}"'
    _emit(step, "identity", repo.did, body)


def emit_synced(step: Step, repo: Repo) -> None:
    _emit(step, "synced", f"{repo.did}#synced", f'"did":"{repo.did}","rev":"{repo.rev}"')


def _emit(step: Step, kind: str, key: str, body: str) -> None:
    value = f'{{"type":"{kind}","{kind}":{{{body}}}}}'.encode()
    step.extend([("events", step.partition, key.encode(), value, ())])
    _count(step, kind, 1)


def _count(step: Step, kind: str, amount: int) -> None:
    step.count(metrics.EVENTS, kind, amount=amount)
    TOTALS.add(step, "events", amount)
