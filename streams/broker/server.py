"""One Apache Kafka process, both broker and controller, on loopback."""

import os
import re
import secrets
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from streams import locks
from streams.broker import tuning
from streams.broker.errors import BrokerError
from streams.broker.jars import kafka_classpath
from streams.broker.java import find_java
from streams.broker.ports import LOOPBACK, free_port, is_free, reserve
from streams.broker.tether import tethered

START_TIMEOUT = 600.0
"""Seconds. After a crash Kafka rereads its unflushed segments before it serves."""
STOP_TIMEOUT = 20.0

_SERVING = "Kafka Server started"


@dataclass(frozen=True)
class Quorum:
    """What the nodes of one cluster share."""

    cluster_id: str
    controller_ports: Mapping[int, int]

    @classmethod
    def of(cls, size: int) -> Self:
        """Nodes 1 to `size` on free ports. The id only matters to folders that are still empty."""
        return cls(secrets.token_urlsafe(16), {node: free_port() for node in range(1, size + 1)})


class Broker:
    """A Kafka node whose every file is under `folder`, and which dies with this process.

    The methods block. `stop` and `kill` may be called from another thread, and end a `start`
    that is under way. A folder can be started again later on other ports.
    """

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        small: bool = False,
        heap_mb: int = 512,
        properties: Mapping[str, str] | None = None,
        listeners: Mapping[str, str] | None = None,
        quorum: Quorum | None = None,
        node: int = 1,
        classpath: Sequence[Path] = (),
    ) -> None:
        """`properties` override ours; `listeners` adds named ones, each with its protocol.

        A `small` broker spends less memory, disk and idle time, and more CPU on bulk writes. A
        folder can be run either way. A `classpath` takes the place of the pinned Kafka's.
        """
        self.folder = folder.absolute()
        self.log = self.folder / "kafka.log"
        self._small = small
        self._classpath = classpath
        self._heap_mb = heap_mb
        self._properties = dict(properties or {})
        client_port = reserve(port) if port else free_port()
        self._quorum = quorum or Quorum.of(1)
        self._node = node
        self._protocols = {"CLIENT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {
            "CLIENT": client_port,
            "CONTROLLER": self._quorum.controller_ports[node],
            **{name: free_port() for name in listeners or ()},
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._folder_lock: IO[str] | None = None
        self._stopped = False
        self._changing = threading.RLock()

    @property
    def bootstrap(self) -> str:
        """The `host:port` for clients."""
        return self.address("CLIENT")

    def address(self, listener: str) -> str:
        """The `host:port` of a named listener."""
        return f"{LOOPBACK}:{self._ports[listener]}"

    @property
    def running(self) -> bool:
        process = self._process
        return process is not None and process.poll() is None

    @property
    def pid(self) -> int:
        """The JVM's process id, once started."""
        assert self._process is not None
        return self._process.pid

    def start(self, progress: Callable[[str, int, int], None] | None = None) -> None:
        """Download Java and Kafka if need be, and return once Kafka serves. Raises `BrokerError`.

        `progress` is told which is being downloaded, the bytes so far and the bytes in all.
        """
        self.kill()
        self._stopped = False

        def report(what: str, done: int, total: int) -> None:
            if self._stopped:
                raise self._failure()
            if progress:
                progress(what, done, total)

        try:
            self._claim()
            java = [
                find_java(partial(report, "Java")),
                *tuning.jvm_options(self._heap_mb, self._small),
                "-Djava.io.tmpdir=tmp",
                "-cp",
                os.pathsep.join(
                    map(str, self._classpath or kafka_classpath(partial(report, "Kafka")))
                ),
            ]
            self._prepare_folder()
            if not (self.folder / "data" / "meta.properties").exists():
                self._format(java)
            self._await_serving(self._spawn([*java, "kafka.Kafka", "server.properties"]))
        except OSError as error:
            self.kill()
            raise BrokerError(f"Kafka cannot start in {self.folder}: {error.strerror}.") from error
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, so that the next start has nothing to recover."""
        self._end(grace=STOP_TIMEOUT)

    def kill(self) -> None:
        """End the process at once, as a crash would."""
        self._end(grace=0)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _claim(self) -> None:
        try:
            self._folder_lock = locks.lock(self.folder / "lock")
        except BlockingIOError:
            raise BrokerError(
                f"Another Kafka is using {self.folder}: stop it, or choose another --data-dir."
            ) from None
        except OSError as error:
            raise BrokerError(
                f"Kafka cannot write to {self.folder} ({error.strerror}): "
                "choose another --data-dir."
            ) from error
        for port in self._ports.values():
            if not is_free(port):
                raise BrokerError(
                    f"Kafka cannot listen on {LOOPBACK}:{port}, which is taken or reserved: "
                    "choose another --broker-port, or leave it out to have a free one picked."
                )

    def _prepare_folder(self) -> None:
        # The JVM unpacks native codecs into `tmp` and leaves them there when it is killed.
        shutil.rmtree(self.folder / "tmp", ignore_errors=True)
        (self.folder / "tmp").mkdir()
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        lines = (f"{name}={value}\n" for name, value in self._server_properties().items())
        (self.folder / "server.properties").write_text("".join(lines))

    def _server_properties(self) -> dict[str, str]:
        controllers = self._quorum.controller_ports
        listeners = ",".join(f"{name}://{self.address(name)}" for name in self._ports)
        return {
            **tuning.PROPERTIES,
            **(tuning.SMALL_PROPERTIES if self._small else {}),
            **tuning.replication(len(controllers)),
            "node.id": str(self._node),
            "log.dirs": "data",  # relative: Kafka would split a folder's name at its commas
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, protocol in self._protocols.items()
            ),
            "inter.broker.listener.name": "CLIENT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{node}@{LOOPBACK}:{port}" for node, port in controllers.items()
            ),
            **self._properties,
        }

    def _format(self, java: list[str]) -> None:
        options = [f"--cluster-id={self._quorum.cluster_id}", "--config=server.properties"]
        if self._spawn([*java, "kafka.tools.StorageTool", "format", *options]).wait() != 0:
            raise self._failure()

    def _spawn(self, argv: list[str]) -> subprocess.Popen[bytes]:
        with self._changing, self.log.open("ab") as log:
            if self._stopped:
                raise self._failure()
            self._reap(grace=0)
            self._process = subprocess.Popen(
                tethered(argv),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"MALLOC_ARENA_MAX": "2", **os.environ},  # glibc keeps an arena a thread
                start_new_session=True,  # Ctrl-C must reach the workers before the broker
            )
            return self._process

    def _await_serving(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while _SERVING not in self.log.read_text(errors="replace"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.05)

    def _failure(self) -> BrokerError:
        if self._stopped:
            return BrokerError("Kafka was stopped while it was starting.")
        causes = re.findall(r"(?:Exception|Error): (.+)", self.log.read_text(errors="replace"))
        cause = f" ({causes[-1].strip().rstrip('.')})" if causes else ""
        return BrokerError(f"Kafka did not start{cause}: its log is {self.log}.")

    def _end(self, grace: float) -> None:
        with self._changing:
            self._stopped = True
            self._reap(grace)
            if self._folder_lock:
                self._folder_lock.close()

    def _reap(self, grace: float) -> None:
        process = self._process
        if process is None:
            return
        try:
            if grace:
                process.terminate()
            process.wait(grace)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        assert process.stdin is not None
        process.stdin.close()
