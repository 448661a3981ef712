"""Where the rows and messages of `repos` go when `standpipe move` changes a partition count."""

from collections import Counter

from msgspec import json

from streams.messages import Following
from streams.move import rules
from streams.move.rules import BY_FIRST_PART, BY_LAST_PART, DROPPED, Aftermath, MoveRules
from streams.repos.audit.mend import Refetching
from streams.repos.handlers.scans import restart_follows
from streams.repos.lifecycle.unit_of_work import end_arrival
from streams.repos.model.repo import REPOS, Repo
from streams.repos.tables import arrivals, indexes
from streams.repos.tables.seen import MAX_SEEN
from streams.runtime.api.config import config_of
from streams.runtime.api.rows import SEP, Keyspace, Rows
from streams.runtime.api.step import Step

_decode = json.Decoder(Repo).decode


def _settle(step: Step, aftermath: Aftermath) -> None:
    for did in arrivals.end_all(step):
        end_arrival(step, did)
    _recount_repos(step, confirm="firehose" in aftermath.resized)
    _recount_lists(step)
    _recount_seen(step)
    _recount_differed(step)
    restart_follows(step, config_of(step))  # `firehose` knows by partition whose DIDs it has all


def _recount_repos(step: Step, *, confirm: bool) -> None:
    totals: Counter[str] = Counter()
    pending: Counter[str] = Counter()
    for did, value in REPOS.items(step):
        repo = _decode(value)
        entry = indexes.entry_of(repo)
        totals["records"] += entry.records
        totals["held"] += entry.held
        if entry.keys.pending_on:
            pending[entry.keys.pending_on] += 1
        # The partitions that it waits for are gone. An answer has its head checked if need be.
        for partition in repo.unfollowed if confirm else ():
            step.send("repos-commands", did, Following(did=did, partition=partition).encode())
    for name in ("records", "held"):
        rules.set_counts(step, "total", {name: totals[name]}, under=name)
    rules.set_counts(step, "pending", pending)


def _recount_lists(step: Step) -> None:
    lists = Counter(f"list {name.partition(SEP)[0]}" for name in rules.names_in(step, "list"))
    rules.set_counts(step, "total", lists, under="list ")
    kinds = Counter(name.partition(SEP)[0] for name in rules.names_in(step, "troubled"))
    rules.set_counts(step, "troubles", kinds)


def _recount_seen(step: Step) -> None:
    seen = list(rules.names_in(step, "collection-seen"))
    for name in seen[MAX_SEEN:]:
        Keyspace("collection-seen").delete(step, name)
    rules.set_counts(step, "collections-seen", {"": min(len(seen), MAX_SEEN)})


def _recount_differed(step: Step) -> None:
    refetching = Rows("refetching", Refetching)
    if row := refetching.get(step):
        if count := sum(1 for _ in rules.names_in(step, "differed")):
            refetching.put(step, "", Refetching(since=row.since, repos=count))
        else:
            refetching.delete(step, "")


RULES = MoveRules(
    depends_on=("repos", "firehose"),
    rows={
        "repo": BY_FIRST_PART,
        "history": BY_FIRST_PART,
        "chunk": BY_FIRST_PART,
        "delta": BY_FIRST_PART,
        "held": BY_FIRST_PART,
        "parked": BY_FIRST_PART,
        "collections": BY_FIRST_PART,
        "trouble": BY_FIRST_PART,
        "differed": BY_FIRST_PART,
        "list": BY_LAST_PART,
        "mark": BY_LAST_PART,
        "collection": BY_LAST_PART,
        "troubled": BY_LAST_PART,
        "arrivals": rules.Placed(lambda resize, _name, old: resize.heirs(old)),
        "scope": rules.UNION,
        "strict": rules.UNION,
        "collection-seen": rules.UNION,
        "host-back": rules.Merged(lambda values: max(values, key=lambda v: json.decode(v)["at"])),
        "refetching": rules.greatest(Refetching, lambda row: -row.since),
        "walk": rules.SCAN,
        "scan": rules.SCAN,
        "total": rules.SUMMED,  # of events; the others are counted again
        "where": DROPPED,  # how a condition has fared lately
        "pending": DROPPED,
        "arrival-batches": DROPPED,
        "troubles": DROPPED,
        "collections-seen": DROPPED,
    },
    timers={
        "wake": BY_FIRST_PART,
        "walk": rules.EARLIEST,
        "sweep": rules.EARLIEST,
        "recount": rules.EARLIEST,
    },
    messages={
        **dict.fromkeys(
            (
                *("track", "untrack", "resync", "correct", "following", "hint", "discovered"),
                *("identity", "handle", "head", "job-failed", "described"),
            ),
            rules.keyed,
        ),
        **dict.fromkeys(
            ("configure", "sweep", "resync-all", "host-back", "strict", "pass-ended", "tally"),
            rules.broadcast,
        ),
    },
    settle=_settle,
)
