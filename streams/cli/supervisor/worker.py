"""What `run` needs of a worker, be it a process or a task."""

from abc import ABC, abstractmethod
from pathlib import Path

from streams.broker.ports import LOOPBACK, free_port, is_free
from streams.settings import Settings


class SupervisedWorker(ABC):
    """It is spawned, begun and waited for, again and again."""

    def __init__(self, role: str, number: int, folder: Path) -> None:
        self.role = role
        self.name = f"{role}-{number}"
        self.data_dir = folder / self.name
        self.port = free_port()
        self.last_error = ""  # the sentence with which it last gave up

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    @abstractmethod
    def pid(self) -> int:
        """Its process, or 0 while it has had none."""

    async def spawn(self) -> None:
        """Have it do its imports, which need not wait for Kafka."""
        if not is_free(self.port):
            self.port = free_port()
        self.last_error = ""
        await self._spawn()

    @abstractmethod
    async def _spawn(self) -> None: ...

    @abstractmethod
    async def begin(self, settings: Settings) -> None: ...

    @abstractmethod
    async def exited(self) -> int:
        """Wait for it to end; return its exit code, or minus the signal."""

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...
