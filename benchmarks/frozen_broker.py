"""How long one frozen broker of three holds up changes: `python -m benchmarks.frozen_broker`."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.report import Figures, json_option, measure, show, size_option
from streams.broker.cluster import BrokerCluster
from streams.broker.ports import free_port
from streams.broker.tether import tethered
from streams.runtime.kafka import clients, provision
from streams.runtime.kafka.reader import open_reader
from streams.settings import KafkaSettings
from streams.simulator.server import Simulator

# Kafka's own values, wherever the embedded broker's would make a failover easier. The coordinators'
# topics have 50 partitions by default; six also put some on every broker.
KAFKA_DEFAULTS = {
    "broker.session.timeout.ms": "9000",
    "broker.heartbeat.interval.ms": "2000",
    "metadata.max.idle.interval.ms": "500",
    "default.replication.factor": "1",
    "min.insync.replicas": "1",
    "group.initial.rebalance.delay.ms": "3000",
    "transaction.partition.verification.enable": "true",
    "log.flush.interval.messages": str(2**63 - 1),
    "offsets.topic.num.partitions": "6",
    "transaction.state.log.num.partitions": "6",
}
_ACCOUNTS = 24
_RATE = 20
_PATIENCE = 150


class Changes:
    """Writes to the simulated network, and waits for them in `events`."""

    def __init__(self, simulator: Simulator, settings: KafkaSettings) -> None:
        self._network = simulator.network
        self._settings = settings
        self._seen: set[bytes | None] = set()

    async def follow(self) -> None:
        async with open_reader(self._settings, "events") as reader:
            async for batch in reader.read(await reader.starts()):
                self._seen.update(record.key for record in batch)

    async def round_trip(self) -> float:
        """Seconds until a new record of every account has come, and so of every partition."""
        began, network = time.monotonic(), self._network
        keys = {f"at://{did}/{network.create(did)}".encode() for did in network.dids}
        async with asyncio.timeout(_PATIENCE):
            while not keys <= self._seen:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return time.monotonic() - began

    async def keep_busy(self) -> None:
        """Records of their own, so that a freeze finds transactions under way."""
        while True:
            for did in self._network.dids:
                self._network.create(did)
                await asyncio.sleep(1 / _RATE)


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def _running(folder: Path, broker: str, simulator: Simulator) -> Iterator[None]:
    net = simulator.network
    options = {
        "broker": broker,
        "data-dir": folder / "data",
        "bind": f"127.0.0.1:{free_port()}",
        "relay": net.relay.url,
        "plc": net.plc.url,
        "handle-resolver": net.resolver.url,
    }
    command = [
        sys.executable,
        "-m",
        "streams.cli",
        "run",
        "--full-network",
        "--allow-private-hosts",
    ]
    command += [f"--{name}={value}" for name, value in options.items()]
    with subprocess.Popen(
        tethered(command),
        stdin=subprocess.PIPE,
        stdout=sys.stderr,
        env=os.environ | {"XDG_STATE_HOME": str(folder)},
    ) as process:
        try:
            yield
        finally:
            process.terminate()
            process.wait()


async def _until_in_sync(settings: KafkaSettings) -> None:
    async with clients.admin(settings) as admin, asyncio.timeout(_PATIENCE):
        while any(  # noqa: ASYNC110
            len(partition["isr"]) < 3
            for topic in await admin.describe_topics()
            for partition in topic["partitions"]
        ):
            await asyncio.sleep(0.5)


async def stalls(folder: Path, cluster: BrokerCluster, simulator: Simulator, count: int) -> Figures:
    settings = KafkaSettings(broker=cluster.bootstrap)
    await provision.apply(settings)
    changes, figures = Changes(simulator, settings), {}
    with _running(folder, cluster.bootstrap, simulator):
        tasks = [asyncio.create_task(changes.follow())]
        await changes.round_trip()
        tasks.append(asyncio.create_task(changes.keep_busy()))
        for number, node in enumerate(cluster.nodes[:count], 1):
            await _until_in_sync(settings)
            await changes.round_trip()
            figures["Seconds with none frozen"] = await changes.round_trip()
            with frozen(node.pid):
                figures[f"Seconds with broker {number} frozen"] = await changes.round_trip()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    return figures


@click.command()
@size_option("--brokers", 3, "How many of the three to freeze, one after another.")
@size_option("--request-timeout-ms", 30_000, "The brokers' own request.timeout.ms.")
@json_option
def main(brokers: int, request_timeout_ms: int, as_json: bool) -> None:
    """Freeze a broker under live traffic, and time a change that is made at that moment."""
    clients.quiet_logs()
    properties = KAFKA_DEFAULTS | {"request.timeout.ms": str(request_timeout_ms)}
    with (
        tempfile.TemporaryDirectory() as folder,
        BrokerCluster(Path(folder, "kafka"), heap_mb=384, properties=properties) as cluster,
        Simulator(seed=1) as simulator,
    ):
        simulator.network.populate(_ACCOUNTS, 10 * _ACCOUNTS)
        figures = measure(stalls(Path(folder), cluster, simulator, brokers))
    show({"three brokers": figures}, as_json=as_json)


if __name__ == "__main__":
    main()
