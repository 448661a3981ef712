"""No query reads more for a subject with many links. The engines count: nothing is timed."""

from functools import partial
from itertools import count

from streams.database.location import DatabaseLocation
from streams.database.queries import backlinks, many_to_many, records
from streams.database.queries.backlinks import LinksTo
from streams.database.queries.many_to_many import PairFilter
from streams.database.queries.pool import QueryPool
from streams.simulator.data.identifiers import tid
from tests.database.events import identity, put, write

ITEM = "com.example.item"
SIZE = 1500
LIST = LinksTo("at://did:web:owner/com.example.list/a", ITEM, "list")
BUSY, INACTIVE = "did:web:busy", "did:web:inactive"
SOME = [f"did:web:user{number}" for number in (3, 700, 1400)]
MANY = [f"did:web:more{number}" for number in range(9)]
INDEX_ENTRIES = (
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relnamespace = 'public'::regnamespace"
)


def items():
    """Many accounts with one each, and two with many, all of which name one member."""
    keys = map(tid, count(1_700_000_000_000_000))
    for number in range(SIZE):
        for did in (f"did:web:user{number}", BUSY, INACTIVE):
            member = BUSY if did in (BUSY, INACTIVE) else f"did:web:member{number}"
            yield put(f"at://{did}/{ITEM}/{next(keys)}", {"list": LIST.subject, "member": member})
    yield put(f"at://{BUSY}/{ITEM}/wide", {"list": LIST.subject, "member": BUSY, "more": MANY})
    yield identity(INACTIVE, status="deactivated")


def queries():
    page = {"limit": 5}
    for way in (True, False):
        for after in ("", tid(1_700_000_000_002_000)):
            asked = {"name": BUSY, "collection": ITEM, "after": after, "ascending": way}
            yield partial(records.records, **asked, **page)
        for dids in ((), SOME[:1], SOME):
            for place in (None, (1_700_000_000_002_000, 0)):
                asked = {"dids": dids, "after": place, "oldest_first": way}
                yield partial(backlinks.backlinks, links=LIST, **asked, **page)
    for after in ("", BUSY, SOME[1]):
        yield partial(backlinks.linking_dids, links=LIST, after=after, **page)
    for dids in ((), SOME[:1], SOME):
        for others in ((), [BUSY], [BUSY, "did:web:member3", "did:web:member700"]):
            for path in ("member", "absent"):
                wanted = PairFilter(LIST, path, dids, others)
                yield partial(many_to_many.pairs, wanted=wanted, after=None, **page)
                yield partial(many_to_many.counts, wanted=wanted, after=None, **page)


def work(session, query):
    """About how many rows it looked at."""
    if session.dialect == "postgres":
        [(before,)] = session.rows(INDEX_ENTRIES)
        query(session)
        return session.rows(INDEX_ENTRIES)[0][0] - before
    steps = []
    session._connection.set_progress_handler(lambda: steps.append(1), 5)
    query(session)
    return len(steps)


async def test_a_page_looks_at_few_rows_with_or_without_statistics(database):
    location = DatabaseLocation.parse(database)
    write(location, list(items()))
    for _ in range(2):
        async with QueryPool(location) as pool:
            wanted = PairFilter(LIST, "member", (), [BUSY])
            *_, deep, _ = await pool.ask(many_to_many.pairs, wanted, after=None, limit=SIZE)
            late = [
                partial(many_to_many.pairs, wanted=each, after=deep.place, limit=5)
                for each in (wanted, PairFilter(LIST, "member"))
            ]
            costs = [(await pool.ask(work, query), query) for query in (*queries(), *late)]
        assert max(cost for cost, _ in costs) > 0
        assert [each for each in costs if each[0] > SIZE / 3] == []
        with location.writer() as session:
            session.rows("ANALYZE")
