"""A TCP proxy that counts what crosses it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

_READ_BYTES = 1 << 18


class CountingProxy:
    """Has a port for each of `names`. `bytes` counts both ways: headers, and bodies as sent."""

    def __init__(self, names: Iterable[str]) -> None:
        self.bytes = 0
        self._sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in names}
        self.urls = {
            name: f"http://127.0.0.1:{each.getsockname()[1]}"
            for name, each in self._sockets.items()
        }

    @asynccontextmanager
    async def forwarding(self, ports: Mapping[str, int]) -> AsyncIterator[None]:
        servers = [
            await asyncio.start_server(partial(self._connect, ports[name]), sock=each)
            for name, each in self._sockets.items()
        ]
        try:
            yield
        finally:
            for server in servers:
                server.close()

    async def _connect(
        self, port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        from_host, to_host = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(self._copy(from_client, to_host), self._copy(from_host, to_client))

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while (data := await source.read(_READ_BYTES)) and not sink.is_closing():
                self.bytes += len(data)
                sink.write(data)
                await sink.drain()
        sink.close()
