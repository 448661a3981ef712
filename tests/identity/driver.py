"""Does the I/O of `identity` by hand, against the simulator's pure network."""

from functools import partial

from streams.identity.did.fetches import due_fetches, on_fetched
from streams.identity.handles import checks
from streams.identity.tables import FetchLane
from streams.net.handles import (
    HandleResolution,
    claim_from_service,
    claim_from_site,
    resolve_handle_url,
)
from streams.net.outcomes import Failure, Reply, Trouble

_TROUBLES = {
    "hang": Trouble.TIMEOUT,
    "stall": Trouble.TIMEOUT,
    "refused": Trouble.CONNECT,
    "cut": Trouble.CUT,
}


def as_outcome(url, answer):
    if answer.delivery != "whole":
        return Failure(url, _TROUBLES[answer.delivery], answer.delivery)
    headers = {name.lower(): value for name, value in answer.headers.items()}
    return Reply(url, answer.status, headers, answer.body)


def outcome_of(net, url):
    return as_outcome(url, net.answer(url))


class Resolver:
    def __init__(self, cluster, settings, net):
        self.cluster, self.settings, self.net = cluster, settings, net

    def begin(self, partition=0, limit=1):
        """Make the requests that are due. Returns the work that would take each one's answer."""
        table, now = self.cluster.table("identity", partition=partition), self.cluster.now
        fetches = [
            fetch
            for lane in (FetchLane.PLC, FetchLane.WEB)
            for fetch in due_fetches(table, self.settings, lane, now, limit)
        ]
        return [self._fetch(fetch) for fetch in fetches] + [
            self._check(check) for check in checks.due_checks(table, self.settings, now, limit)
        ]

    def poll(self, limit=1):
        """Make and commit one round of requests. Returns whether there were any."""
        busy = False
        for partition in range(self.cluster.submit("identity", lambda s: s.partitions["lookups"])):
            for work in self.begin(partition, limit):
                self.cluster.submit("identity", work, partition=partition)
                busy = True
        return busy

    def _fetch(self, fetch):
        outcome = outcome_of(self.net, fetch.url)
        return partial(
            on_fetched,
            settings=self.settings,
            fetch=fetch,
            outcome=outcome,
            started=self.cluster.now,
        )

    def _check(self, check):
        if check.misplaced:
            return partial(checks.on_misplaced, check=check)
        handle, claim = check.handle, HandleResolution()
        if self.settings.local_pds:
            described = outcome_of(self.net, checks.local_url(self.settings.local_pds, check.did))
            handle = checks.local_handle(check.did, described) or handle
        if handle and not self.settings.handle_resolver:
            url = f"https://{handle}/.well-known/atproto-did"
            claim = claim_from_site(outcome_of(self.net, url))
        elif handle:
            url = resolve_handle_url(self.settings.handle_resolver, handle)
            claim = claim_from_service(outcome_of(self.net, url))
        return partial(
            checks.on_checked,
            settings=self.settings,
            check=check,
            handle=handle,
            claim=claim,
            started=self.cluster.now,
        )
