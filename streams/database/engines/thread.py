"""A session's blocking calls, made for an event loop."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseAway, DatabaseEmpty, DatabaseRefused

P = ParamSpec("P")
T = TypeVar("T")

_CLOSE_SECONDS = 3


class SessionThread:
    """It connects when it must. Unlike an executor's, its thread never holds up the exit."""

    def __init__(self, connect: Callable[[], SqlSession]) -> None:
        self._connect = connect
        self._session: SqlSession | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._began: float | None = None

    async def __aenter__(self) -> Self:
        context = contextvars.copy_context()  # for the worker's name in the log
        threading.Thread(target=context.run, args=(self._serve,), daemon=True).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        closing = self._submit(self._close)
        self._calls.put(None)
        await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        closing.cancel()

    @property
    def busy_seconds(self) -> float:
        """For how long the call under way has been."""
        began = self._began
        return 0 if began is None else time.monotonic() - began

    async def call(
        self, work: Callable[Concatenate[SqlSession, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls run in turn. One that has begun runs to its end, even if this is cancelled."""

        def run() -> T:
            try:
                self._session = self._session or self._connect()
                return work(self._session, *args, **kwargs)
            except (DatabaseAway, DatabaseEmpty, DatabaseRefused):
                self._close()  # the next may find another file or server there
                raise

        return await self._submit(run)

    def _submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        outcome: Future[T] = Future()
        self._calls.put((work, outcome))
        return asyncio.wrap_future(outcome)

    def _serve(self) -> None:
        while call := self._calls.get():
            work, outcome = call
            if outcome.set_running_or_notify_cancel():
                self._began = time.monotonic()
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
                self._began = None
            del call, work, outcome  # which may hold a whole batch
        self._close()

    def _close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
