"""Serves fixtures on loopback as a relay, a PLC directory and PDSes, at almost no cost."""

import asyncio
import gzip
import mmap
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import orjson
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from benchmarks.fixture import PDSES, Fixture, Repo
from streams.simulator.data.identifiers import timestamp
from streams.simulator.model.exchange import CAR
from streams.simulator.model.frames import Frame
from streams.simulator.serving.listener import binary_message

_FRAMES_PER_WRITE = 128
_CHUNK_BYTES = 1 << 18


class Playback:
    """Listings name the repos of `fixtures`; those of `unlisted` are served only if asked for.

    The relay lists nothing before `open`, and streams only the frames that have been released.
    Past the last frame it starts over, under new sequence numbers.
    """

    def __init__(
        self, fixtures: Sequence[Fixture], unlisted: Sequence[Fixture] = (), empty_hosts: int = 0
    ) -> None:
        self.repos = [repo for fixture in fixtures for repo in fixture.repos]
        now = timestamp(time.time()).encode()
        self.frames = [_dated(frame, now) for fixture in fixtures for frame in fixture.frames]
        self.released = 0
        self.open = asyncio.Event()
        self.subscribed = asyncio.Event()
        self._news = asyncio.Event()
        self._unexpected: Counter[str] = Counter()
        self._served: dict[str, tuple[Repo, memoryview]] = {}
        for fixture in (*fixtures, *unlisted):
            with fixture.exports.open("rb") as file:
                exports = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            self._served |= {repo.did: (repo, exports[repo.export]) for repo in fixture.repos}

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1024 + 2 * empty_hosts), hard))
        self._sockets = [
            socket.create_server(("127.0.0.1", 0)) for _ in range(2 + PDSES + empty_hosts)
        ]
        urls = [f"http://127.0.0.1:{each.getsockname()[1]}" for each in self._sockets]
        self.relay, self.plc, *self.pdses = urls
        self._listed: dict[str, list[Repo]] = {url: [] for url in self.pdses}
        self._listed[self.relay] = self.repos
        for repo in self.repos:
            self._listed[self.pdses[repo.pds]].append(repo)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        http = web.Server(self._handle, handler_cancellation=True, access_log=None)
        loop = asyncio.get_running_loop()
        servers = [await loop.create_server(http, sock=s, backlog=1024) for s in self._sockets]
        try:
            yield
        finally:
            for server in servers:
                server.close()
            await http.shutdown(1)
            for path, times in self._unexpected.items():
                print(f"The fixture had no answer to {path}, asked {times} times", file=sys.stderr)

    def release(self, count: int) -> None:
        """Send the next frames as fast as they are taken."""
        self.released += count
        self._news.set()
        self._news = asyncio.Event()

    async def pace(self, count: int, rate: float, sent: dict[str, float]) -> None:
        """Send the next frames evenly, noting by rev when each was due."""
        began = time.perf_counter()
        for number in range(count):
            due = began + number / rate
            while (wait := due - time.perf_counter()) > 0:  # noqa: ASYNC110 (timers can be early)
                await asyncio.sleep(max(wait, 0.001))
            sent[self.frames[self.released % len(self.frames)].rev] = due
            self.release(1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        host, query = f"http://{request.host}", request.query
        method = request.path.rpartition(".")[2]
        if host == self.plc and (found := self._served.get(unquote(request.path[1:]))):
            return self._document(found[0])
        if method == "getRepo" and (found := self._served.get(query.get("did", ""))):
            return await _export(request, found[1])
        if method == "subscribeRepos" and host == self.relay:
            return await self._subscribe(request)
        if method == "listRepos":
            await self.open.wait()
            repos, cursor = _page(self._listed[host], query)
            entries = [{"did": r.did, "head": r.head, "rev": r.rev, "active": True} for r in repos]
            return _json({"repos": entries, **cursor})
        if method == "listHosts" and host == self.relay:
            urls, cursor = _page(self.pdses, query)
            return _json({"hosts": [self._host(url) for url in urls], **cursor})
        if method != "describeServer":  # which is how a client tells a relay from a PDS
            self._unexpected["a DID" if host == self.plc else request.path] += 1
        return _json({"error": "NotFound", "message": "Not Found"}, 404)

    def _document(self, repo: Repo) -> web.Response:
        service = repo.document["service"][0] | {"serviceEndpoint": self.pdses[repo.pds]}
        return _json(repo.document | {"service": [service]})

    def _host(self, url: str) -> dict[str, Any]:
        name, accounts = url.removeprefix("http://"), len(self._listed[url])
        return {"hostname": name, "seq": 1, "accountCount": accounts, "status": "active"}

    async def _subscribe(self, request: web.BaseRequest) -> web.StreamResponse:
        stream = web.WebSocketResponse(compress=False)
        writer = await stream.prepare(request)
        assert request.transport
        cursor = int(request.query.get("cursor", self.released))
        sender = asyncio.create_task(self._send(request.transport, writer, cursor))
        self.subscribed.set()
        try:
            async for _ in stream:  # answers pings
                pass
        finally:
            sender.cancel()
        return stream

    async def _send(self, via: asyncio.Transport, writer: AbstractStreamWriter, seq: int) -> None:
        frames = self.frames
        with suppress(ConnectionError):
            while not via.is_closing():
                if seq >= self.released:
                    await self._news.wait()
                    continue
                batch = range(seq, min(seq + _FRAMES_PER_WRITE, self.released))
                messages = (frames[at % len(frames)].numbered(at + 1) for at in batch)
                via.write(b"".join(map(binary_message, messages)))
                seq = batch.stop
                await writer.drain()
                await asyncio.sleep(0)


def _dated(frame: Frame, now: bytes) -> Frame:
    """A frame with a new `time`, which is unsigned: an old one would say that we are far behind."""
    start, label, rest = (frame.after or b"").partition(b"\x64time\x78\x18")
    return replace(frame, after=start + label + now + rest[len(now) :])


async def _export(request: web.BaseRequest, body: memoryview) -> web.StreamResponse:
    """Gzipped and with no length, as the reference PDS sends it."""
    response = web.StreamResponse(headers={"content-type": CAR})
    if "gzip" in request.headers.get("accept-encoding", ""):
        response.headers["content-encoding"] = "gzip"
    else:
        body = memoryview(gzip.decompress(body))
    with suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), _CHUNK_BYTES):
            await response.write(body[start : start + _CHUNK_BYTES])
        await response.write_eof()
    return response


def _page(items: Sequence[Any], query: Mapping[str, str]) -> tuple[Sequence[Any], dict[str, str]]:
    start = int(query.get("cursor") or 0)
    end = start + int(query.get("limit", 500))
    return items[start:end], {"cursor": str(end)} if end < len(items) else {}


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")
