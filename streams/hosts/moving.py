"""Where the rows and messages of `hosts` go when `standpipe move` changes a partition count."""

from collections import Counter

from msgspec import json

from streams.hosts.crawl.listings import LISTINGS, NEXT, Listing, PassTriggers
from streams.hosts.crawl.sources import SCAN
from streams.hosts.model.host_state import HOST_STATES, HostState
from streams.move import rules
from streams.move.rules import BY_FIRST_PART, DROPPED, Aftermath, MoveRules
from streams.runtime.api.rows import SEP
from streams.runtime.api.scans import Scans
from streams.runtime.api.step import Step

# A lane is a host, a bar and a word.
_BY_LANE = rules.by_key(lambda name: name.partition(SEP.encode())[0].rpartition(b"|")[0])


def _latest(triggers: list[PassTriggers]) -> PassTriggers:
    return PassTriggers(
        scope=max(each.scope for each in triggers),
        sweeps=max(each.sweeps for each in triggers),
        swept_at=max(each.swept_at for each in triggers),
    )


def _settle(step: Step, _aftermath: Aftermath) -> None:
    rules.recount_queue(step, "work")
    kinds = Counter(name.split(SEP)[1] for name in rules.names_in(step, "work-rank"))
    rules.set_counts(step, "work-of-kind", kinds)

    states = (HostState.model_validate_json(value) for _, value in HOST_STATES.items(step))
    rules.set_counts(step, "banned-hosts", {"": sum(state.banned for state in states)})
    offline = sum(1 for _ in rules.names_in(step, "offline-host"))
    rules.set_counts(step, "offline-hosts", {"": offline})

    listings = [Listing.model_validate_json(value) for _, value in LISTINGS.items(step)]
    rules.set_counts(step, "listings-in-state", Counter(each.state.value for each in listings))
    for listing in listings:
        if listing.pending_counts is not None:  # they are by the old partitions of `repos`
            listing.pending_counts = {}
            LISTINGS.put(step, listing.key, listing)
            NEXT.set(step, listing.key, step.now)
    # A host may come from a partition that had yet to hear what the others had.
    Scans("lister-walk", SCAN).start(step, "", at=1)


RULES = MoveRules(
    depends_on=("hosts", "repos"),
    rows={
        **rules.queue_rules("work", _BY_LANE),
        "work-of-host": BY_FIRST_PART,
        "standing": BY_FIRST_PART,
        "limited-host": BY_FIRST_PART,
        "offline-host": BY_FIRST_PART,
        "refusal": BY_FIRST_PART,
        "refusals-of-host": BY_FIRST_PART,
        "spent-grant": BY_FIRST_PART,
        "forward": BY_FIRST_PART,
        "lister": BY_FIRST_PART,
        "dialled": BY_FIRST_PART,
        "listing": BY_FIRST_PART,
        "orders": rules.combined(PassTriggers, _latest),
        "listing-requests": rules.Merged(
            lambda values: max(values, key=lambda value: json.decode(value).get("last", 0))
        ),
        "seen-collection": rules.UNION,
        "directory-fault": rules.UNION,
        "lister-walk": DROPPED,
        "crawled": rules.SUMMED,
        "announced-config": DROPPED,
        "work-of-kind": DROPPED,
        "banned-hosts": DROPPED,
        "offline-hosts": DROPPED,
        "listings-in-state": DROPPED,
    },
    timers=dict.fromkeys(
        (
            *("listing", "walk-listers", "review-host", "release", "suspect"),
            *("expire-refusal", "clear-refusals", "forget-forward"),
        ),
        BY_FIRST_PART,
    ),
    messages={
        **dict.fromkeys(
            ("job", "hurry", "cancel", "redirected", "named", "fetched", "dialled", "ban", "unban"),
            rules.keyed,
        ),
        **dict.fromkeys(
            ("configure", "sweep", "collection-seen", "directory-fault"), rules.broadcast
        ),
        "tallied": rules.asked_again,
    },
    settle=_settle,
)
