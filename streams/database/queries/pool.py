"""Runs queries on threads, so that no caller's loop waits for the database."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, LifoQueue
from typing import Concatenate, ParamSpec, Self, TypeVar

from streams.database import schema
from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseAway, DatabaseSlow
from streams.database.location import DatabaseLocation

P = ParamSpec("P")
T = TypeVar("T")

CONNECTIONS = 8
STATEMENT_SECONDS = 2
MAX_SECONDS = 10  # for a query, with its wait for a connection
MAX_WAITING = 1000
# Every query here follows an index. PostgreSQL's statistics describe an average subject, and would
# have it sort all links of a popular one.
_PLANNER = {
    "enable_seqscan": "off",
    "enable_sort": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_generic_plan",
}


class QueryPool:
    """It connects when it is first asked, and again whenever a connection is lost."""

    def __init__(self, location: DatabaseLocation) -> None:
        self.location = location
        self._threads = ThreadPoolExecutor(CONNECTIONS, "query")
        self._idle: LifoQueue[SqlSession] = LifoQueue()
        self._waiting = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()

    async def ask(
        self, query: Callable[Concatenate[SqlSession, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `query` with a session that sees one moment. Raises a `DatabaseFailure`."""
        if self._waiting >= MAX_WAITING:
            raise DatabaseSlow(f"{MAX_WAITING:,} queries wait for the database {self.location}.")
        self._waiting += 1
        try:
            async with asyncio.timeout(MAX_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._run, lambda session: query(session, *args, **kwargs)
                )
        except TimeoutError:
            raise DatabaseSlow(
                f"The database {self.location} took more than {MAX_SECONDS} s to answer."
            ) from None
        finally:
            self._waiting -= 1

    def _run(self, query: Callable[[SqlSession], T]) -> T:
        try:
            return self._use(self._idle.get_nowait(), query)
        except (Empty, DatabaseAway):  # an idle connection may have been lost long ago
            return self._use(self._connect(), query)

    def _use(self, session: SqlSession, query: Callable[[SqlSession], T]) -> T:
        try:
            with session.transaction():
                answer = query(session)
        except BaseException:
            session.close()
            raise
        self._idle.put(session)
        return answer

    def _connect(self) -> SqlSession:
        session = self.location.reader(STATEMENT_SECONDS)
        try:
            schema.check(session)
            for setting in _PLANNER.items() if session.dialect == "postgres" else ():
                session.rows("SELECT set_config(?, ?, false)", setting)
        except BaseException:
            session.close()
            raise
        return session
