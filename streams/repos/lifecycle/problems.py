"""The query `problems`: the repos whose records do not all reach `events`, in a user's words."""

import time
from collections.abc import Mapping
from typing import Any

from streams.messages import Cause
from streams.repos.tables import conditions, troubles
from streams.runtime.api.step import Table
from streams.views.problems import Problem, Problems

PATIENCE = 30  # seconds for which a wait is ordinary
_PASSING = (troubles.HOST_WAIT, troubles.RETRYING)

_WHY = "`standpipe why {did}` has the details of the first."
_AGAIN = "They are tried again daily, and at once by `standpipe resync DID`."
_FAILURES = {
    Cause.IDENTITY: "their DIDs do not resolve to a key and a PDS",
    Cause.CUT: "their PDS cuts their exports short",
    Cause.UNREADABLE: "what their PDS sends fails verification",
    Cause.SIGNATURE: "what their PDS sends is not signed by their DID's key",
    Cause.BAD_JSON: "their PDS's answers are malformed",
    Cause.HOST: "their PDS is down",
    Cause.REFUSED: "their PDS refuses access",
    Cause.OTHER: "their PDS answers with errors",
}
# By trouble: the problem's kind, its message and its remedy.
_WORDS = {
    **{
        troubles.FAILED + cause: (f"repos-failed-{cause}", f"Repos have failed: {why}.", _AGAIN)
        for cause, why in _FAILURES.items()
    },
    troubles.NO_HISTORY: (
        "repos-without-history",
        "Repos lack history, which their PDS does not hand over. Their live changes are delivered.",
        "It is asked for again. If the PDS wants a token, give it one with --grants-file.",
    ),
    troubles.DAMAGED: (
        "repos-damaged",
        "Repos lack records or values that their PDS has lost. The rest is delivered.",
        "Only the PDS's operator can restore them, and sweeps then find them.",
    ),
    troubles.HOST_WAIT: (
        "repos-waiting-for-host",
        "Repos wait for a PDS that is down or refuses access.",
        "They go on when it is back: see `standpipe hosts`.",
    ),
    troubles.RETRYING: (
        "repos-retrying",
        "Repos wait for another attempt, after a request for them failed.",
        "`standpipe resync DID` tries one at once.",
    ),
}


def problems(table: Table, params: Mapping[str, Any]) -> Problems:
    now = float(params.get("now") or time.time())
    items = []
    for trouble, count, since, did in troubles.summary(table):
        if trouble not in _PASSING or now >= since + PATIENCE:
            kind, message, remedy = _WORDS[trouble]
            remedy = f"{remedy} {_WHY.format(did=did)}"
            items.append(
                Problem(kind=kind, since=since, message=message, remedy=remedy, count=count)
            )
    items += [
        Problem(
            kind="where-fails",
            subject=condition,
            since=trial.since,
            message=f"The condition {condition} has failed on every record, so none is kept.",
            remedy=f"On {trial.uri}: {trial.error.rstrip('.')}. Text goes in single quotes, and "
            "`field || ''` stands in for a missing one. Mend it with `standpipe config set where`.",
            count=trial.failures,
        )
        for condition, trial in conditions.always_failing(table)
    ]
    return Problems(items=items)
