"""Several Kafka nodes on one machine, for trying replication and failover."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

from streams.broker.server import Broker, Quorum


class BrokerCluster:
    """`size` nodes under `folder`. Each of `nodes` can be killed and started on its own."""

    def __init__(
        self,
        folder: Path,
        size: int = 3,
        *,
        heap_mb: int = 512,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        quorum = Quorum.of(size)
        self.nodes = [
            Broker(
                folder / f"node-{node}",
                heap_mb=heap_mb,
                properties=properties,
                quorum=quorum,
                node=node,
            )
            for node in quorum.controller_ports
        ]

    @property
    def bootstrap(self) -> str:
        """Every node's `host:port`, separated by commas."""
        return ",".join(node.bootstrap for node in self.nodes)

    def start(self) -> None:
        """Start all nodes together, since none serves until most of them are up."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            try:
                for started in as_completed(pool.submit(node.start) for node in self.nodes):
                    started.result()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        """Kill every node: the last ones would wait in vain for a quorum to let them go."""
        for node in self.nodes:
            node.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
