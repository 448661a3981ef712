"""Reading the topic again from its start, over rows that may hold what the topic does not.

Nothing is emptied, so readers keep their answers. Each row that an event writes takes the new
generation, and once the writers have come to where the topic ended, older rows are swept away.
"""

import logging
from collections.abc import Mapping

from streams.database import positions, schema
from streams.database.engines.session import SqlSession
from streams.database.positions import StoredPosition
from streams.database.writer import tables

log = logging.getLogger(__name__)

# In `standpipe_meta`, until the sweep is over.
REASON = "refill"
_SWEPT = "swept"  # the DID up to which it has come
_ACCOUNTS_A_STEP, _RECORDS_A_STEP = 200, 5000


def begin(session: SqlSession, ends: Mapping[int, int], reason: str, now: float) -> None:
    """Put every partition back to offset 0, in a transaction that keeps other writers out."""
    found = session.rows("SELECT max(generation) FROM standpipe_offsets")[0][0]
    generation = max(found or 0, int(schema.meta(session).get("generation", 0))) + 1
    has_rows = bool(session.rows("SELECT 1 FROM accounts LIMIT 1"))
    fresh = {
        number: StoredPosition(number, generation, as_of=now, refill_to=end if has_rows else None)
        for number, end in ends.items()
    }
    positions.replace(session, fresh)
    schema.set_meta(session, "generation", str(generation))
    schema.set_meta(session, REASON, reason if has_rows else None)
    schema.set_meta(session, _SWEPT, None)


def is_read(places: Mapping[int, StoredPosition]) -> bool:
    """Whether a refill has only its sweep left."""
    return bool(places) and all(
        each.refill_to is not None and each.next_offset >= each.refill_to
        for each in places.values()
    )


def sweep_some(session: SqlSession, generation: int, meta: Mapping[str, str]) -> None:
    """One step, in a transaction that keeps other writers out."""
    after = meta.get(_SWEPT, "")
    accounts = session.rows(
        "SELECT did, status, active, generation FROM accounts WHERE did > ? ORDER BY did "
        f"LIMIT {_ACCOUNTS_A_STEP}",
        (after,),
    )
    if not accounts:
        session.rows("UPDATE standpipe_offsets SET refill_to = NULL")
        schema.set_meta(session, REASON, None)
        schema.set_meta(session, _SWEPT, None)
        log.info("The database %s has read the topic again, and is equal to it", session.name)
        return
    stale = session.rows(
        "SELECT id FROM records WHERE did > ? AND did <= ? AND generation < ? "
        f"LIMIT {_RECORDS_A_STEP}",
        (after, accounts[-1][0], generation),
    )
    tables.remove_records(session, [number for (number,) in stale])
    if len(stale) == _RECORDS_A_STEP:
        return
    for did, status, shown, written_in in accounts:
        is_stale = written_in < generation  # the topic has no identity event of it
        if is_stale and not session.rows("SELECT 1 FROM records WHERE did = ? LIMIT 1", (did,)):
            session.rows("DELETE FROM accounts WHERE did = ?", (did,))
            continue
        if is_stale:
            session.rows(
                "UPDATE accounts SET handle = NULL, status = 'active' WHERE did = ?", (did,)
            )
        if not shown and (is_stale or status == "active"):
            session.rows("UPDATE accounts SET active = TRUE WHERE did = ?", (did,))
            tables.show_links(session, did, True)
    schema.set_meta(session, _SWEPT, accounts[-1][0])
