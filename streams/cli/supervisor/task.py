"""One worker inside the process of `run`, for `--single-process`."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from importlib import import_module
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry

from streams import logs, metrics
from streams.cli.errors import CommandError, UsageError
from streams.cli.supervisor.worker import SupervisedWorker
from streams.runtime.errors import BrokerUnreachable, ConfigurationError
from streams.settings import Settings

log = logging.getLogger(__name__)

Serve = Callable[[Settings, asyncio.Event], Coroutine[Any, Any, None]]


class WorkerTask(SupervisedWorker):
    """It keeps the folder, port, metrics and name in the log that it would have as a process."""

    def __init__(self, role: str, number: int, folder: Path) -> None:
        super().__init__(role, number, folder)
        self._stop = asyncio.Event()
        self._task: asyncio.Task[int] | None = None

    @property
    def pid(self) -> int:
        return os.getpid()

    async def _spawn(self) -> None:
        self._serve = _load(self.role)

    async def begin(self, settings: Settings) -> None:
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._work(settings))

    async def exited(self) -> int:
        if not self._task:
            return 0
        await asyncio.wait([self._task])
        return 1 if self._task.cancelled() else self._task.result()

    def ask_to_stop(self) -> None:
        self._stop.set()

    def kill(self) -> None:
        if self._task:
            self._task.cancel()

    async def _work(self, settings: Settings) -> int:
        """Return the exit code that a process would have."""
        logs.WORKER.set(self.name)
        if self.role != "gateway":  # which keeps the process's own metrics, so they count once
            metrics.REGISTRY.set(CollectorRegistry())
        try:
            await self._serve(settings, self._stop)
        except ConfigurationError as error:
            self.last_error = str(error)
            return (CommandError if isinstance(error, BrokerUnreachable) else UsageError).exit_code
        except Exception:
            log.exception("The %s worker crashed", self.role)
            return 1
        return 0


def _load(role: str) -> Serve:
    """Imported late: with workers of their own, `run` needs none of this."""
    if role == "gateway":
        from streams.gateway.server import serve_until

        return serve_until
    if role == "database":
        from streams.database.worker import write_until

        return write_until

    from streams.runtime.worker.process import work_until

    build = import_module(f"streams.{role}.role").build
    return lambda settings, stop: work_until(build(settings), settings, stop)
