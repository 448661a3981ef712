"""The network on real ports, served by a background thread."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from threading import Thread
from typing import Any, Self

from streams.simulator.model.hosts import host_kinds, numbered
from streams.simulator.model.profiles import Profile
from streams.simulator.network import Network
from streams.simulator.serving.control import ControlApi
from streams.simulator.serving.listener import CONTROL_PREFIX, HostListener, reserve
from streams.simulator.serving.traffic import Traffic


class Simulator:
    """Takes its ports when it is made, and serves them inside `with`.

    Each host has a port: a free one, or consecutive ones from `port`. `advertise` is the host
    name in its URLs, and `urls` gives whole ones, by name, to hosts that stand behind a proxy. Act
    on `network` from any thread. An offline host is a free port on which nothing listens.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        pdses: int = 2,
        relays: int = 1,
        port: int = 0,
        bind: str = "127.0.0.1",
        advertise: str | None = None,
        clock: Callable[[], float] = time.time,
        ping_interval: float = 30.0,
        jetstreams: int = 1,
        offline_hosts: int = 0,
        profiles: Sequence[Profile | str] | str = "default",
        real_proportions: bool = False,
        urls: Mapping[str, str] | None = None,
    ) -> None:
        names = [*host_kinds(pdses, relays), *numbered("jetstream", jetstreams)]
        with ExitStack() as stack:
            self._sockets = {
                name: stack.enter_context(reserve(bind, port and port + offset))
                for offset, name in enumerate(names)
            }
            for name in numbered("offline", offline_hosts):
                self._sockets[name] = stack.enter_context(reserve(bind, 0))
            stack.pop_all()
        address = advertise or {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bind, bind)
        address = f"[{address}]" if ":" in address else address
        self.ports = {name: reserved.getsockname()[1] for name, reserved in self._sockets.items()}
        direct = {name: f"http://{address}:{number}" for name, number in self.ports.items()}
        self.network = Network(
            seed,
            pdses=pdses,
            relays=relays,
            clock=clock,
            urls={**direct, **(urls or {})},
            jetstreams=jetstreams,
            offline_hosts=offline_hosts,
            profiles=profiles,
            real_proportions=real_proportions,
        )
        self.traffic = Traffic(self.network)
        self.control_url = self.network.relay.url + CONTROL_PREFIX.rstrip("/")
        self._ping_interval = ping_interval
        self._listeners: list[HostListener] = []

    def run_options(self) -> list[str]:
        """The options that point `standpipe run` at this network."""
        return [
            *(word for relay in self.network.relays for word in ("--relay", relay.url)),
            *("--plc", self.network.plc.url),
            *("--handle-resolver", self.network.resolver.url),
            "--allow-private-hosts",
        ]

    def release(self, count: int | None = None, rate: float | None = None) -> None:
        """Send held frames: at once, or in the background at `rate` a second."""
        self.traffic.release(count, rate)

    def __enter__(self) -> Self:
        # Not the policy's loop: importing Faust or uvloop must not change how this one behaves.
        self._loop = asyncio.SelectorEventLoop()
        self._thread = Thread(target=self._loop.run_forever, name="simulator", daemon=True)
        self._thread.start()
        try:
            self._wait_for(self._open())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.traffic.stop()
        self._wait_for(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _set_down(self, listener: HostListener, down: bool) -> None:
        self._wait_for(listener.set_down(down))

    async def _open(self) -> None:
        for host in self.network.servers:
            control = ControlApi(self.traffic) if host is self.network.relay else None
            reserved = self._sockets[host.name]
            listener = HostListener(self.network, host, reserved, self._ping_interval, control)
            self._listeners.append(listener)
            host.on_down = partial(self._set_down, listener)
            await listener.set_down(host.down)

    async def _close(self) -> None:
        for host in self.network.servers:
            host.on_down = lambda down: None
        for listener in self._listeners:
            listener.close()
        for reserved in self._sockets.values():
            reserved.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await self._loop.shutdown_default_executor()
