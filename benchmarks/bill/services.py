"""Standpipe and Tap, each told to follow the users of one collection and to emit only that."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from benchmarks import readers
from benchmarks.contenders import Service
from streams.broker.ports import free_port
from streams.simulator.network import Network

NOTE = "com.example.note"


class AppService(Service):
    def reading(self) -> AbstractAsyncContextManager[readers.Reader]:
        raise NotImplementedError

    def files(self) -> Iterable[Path]:
        raise NotImplementedError

    def disk_bytes(self) -> int:
        """By the blocks that its files and folders take, as `du` counts."""
        blocks = 0
        for path in self.files():
            with suppress(FileNotFoundError):
                blocks += path.lstat().st_blocks
        return blocks * 512


class StandpipeForApp(AppService):
    name = "standpipe"

    def __init__(self, folder: Path, network: Network, options: Sequence[str]) -> None:
        super().__init__(folder)
        self._network = network
        self._options = options
        self._broker_port = free_port()

    def command(self) -> list[str]:
        network = self._network
        return [
            *(sys.executable, "-m", "streams.cli", "run", "--signal", NOTE, "--collection", NOTE),
            *("--discovery", "directory", "--jetstream", network.jetstream.url),
            *("--backfill", "auto", "--single-process"),
            *("--relay", network.relay.url, "--plc", network.plc.url),
            *("--handle-resolver", network.resolver.url, "--allow-private-hosts"),
            *("--bind", f"127.0.0.1:{self.port}", "--broker-port", str(self._broker_port)),
            *("--data-dir", str(self.folder / "data"), *self._options),
        ]

    def reading(self) -> AbstractAsyncContextManager[readers.Reader]:
        return readers.topic(f"127.0.0.1:{self._broker_port}", keep=True)

    def files(self) -> Iterable[Path]:
        return (self.folder / "data").rglob("*")


class TapForApp(AppService):
    name = "tap"

    def __init__(self, folder: Path, network: Network, binary: Path) -> None:
        super().__init__(folder)
        self._network = network
        self._binary = binary.resolve()

    def command(self) -> list[str]:
        return [
            *(str(self._binary), "run", "--disable-acks"),
            *("--signal-collection", NOTE, "--collection-filters", NOTE),
            *("--relay-url", self._network.relay.url, "--plc-url", self._network.plc.url),
            *("--bind", f"127.0.0.1:{self.port}", "--log-level", "warn"),
            *("--resync-parallelism", "5", "--firehose-parallelism", "2"),
        ]

    def reading(self) -> AbstractAsyncContextManager[readers.Reader]:
        return readers.channel(self.port, keep=True)

    def files(self) -> Iterable[Path]:
        return self.folder.glob("tap.db*")
