import asyncio
import threading

import pytest

from streams.database.errors import DatabaseSlow
from streams.database.location import DatabaseLocation
from streams.database.queries import pool, records
from streams.database.queries.pool import QueryPool
from tests.database.events import identity, select, write
from tests.gateway.samples import ALICE

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


@pytest.fixture
async def queries(database):
    write(database, [identity(ALICE)])
    async with QueryPool(DatabaseLocation.parse(database)) as made:
        yield made


async def test_a_query_that_waits_holds_up_neither_the_loop_nor_another(queries):
    release = threading.Event()
    waiting = asyncio.create_task(queries.ask(lambda _: release.wait(60)))
    assert await queries.ask(records.account, "alice.test") == (ALICE, "alice.test")
    assert not waiting.done()
    release.set()
    assert await waiting


async def test_a_slow_query_is_ended_and_the_next_is_answered(queries, monkeypatch):
    monkeypatch.setattr(pool, "STATEMENT_SECONDS", 0.2)
    with pytest.raises(DatabaseSlow, match=r"0\.2 s"):
        await queries.ask(lambda session: session.rows(ENDLESS))
    monkeypatch.undo()
    assert await queries.ask(records.account, ALICE)


async def test_more_queries_than_may_wait_are_refused_at_once(queries, monkeypatch):
    monkeypatch.setattr(pool, "MAX_WAITING", 2)
    asked = (queries.ask(records.account, ALICE) for _ in range(3))
    *answers, refused = await asyncio.gather(*asked, return_exceptions=True)
    assert (answers, type(refused)) == ([(ALICE, "alice.test")] * 2, DatabaseSlow)


async def test_a_lost_connection_or_a_replaced_file_fails_no_query(queries, database, tmp_path):
    assert await queries.ask(records.account, ALICE)
    if database.startswith("postgresql://"):
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert select(database, f"SELECT pg_terminate_backend(pid, 60000) FROM {others}")
    else:
        for path in tmp_path.glob("app.db*"):
            path.unlink()
    write(database, [identity(ALICE, "later.test")])
    assert await queries.ask(records.account, ALICE) == (ALICE, "later.test")
