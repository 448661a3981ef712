"""The recorded reference PDS and PLC directory, served again on loopback.

The recording can be played up to any frame, and every answer is what was true at that frame.
Nothing here uses the product's protocol code.
"""

import asyncio
import base64
import io
import json
import threading
from collections import Counter

import cbor2
from aiohttp import web

from streams.broker.ports import free_port
from tests.support.shared import CAPTURES

EXPECTED = json.loads((CAPTURES / "expected.json").read_text())
DIDS = {account["name"]: did for did, account in EXPECTED.items()}

_IDENTITIES = json.loads((CAPTURES / "identities.json").read_text())
_RECORDED_URL = "http://localhost:2583"
_ERRORS = {"deactivated": "RepoDeactivated", "takendown": "RepoTakendown"}


class RecordedPds:
    """A PDS, directory and handle resolver at `url`, having played `position` frames."""

    def __init__(self):
        self.position = 0
        self.exports = Counter()
        self._port = free_port()
        self.url = f"http://localhost:{self._port}"
        self._frames = _recorded_frames()
        self._blocks = {}
        self._heads = {}
        self._statuses = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._played = asyncio.Condition()

    def play(self, until=None):
        """Send the frames up to this sequence number, or all that are left."""
        self._run(self._play(until or len(self._frames)))

    def cids(self, did):
        """The repo's records now, as {path: CID}."""
        return {path: _text(cid) for path, cid in self._walk(did) if path}

    def __enter__(self):
        app = web.Application()
        app.router.add_get("/xrpc/com.atproto.sync.subscribeRepos", self._subscribe)
        app.router.add_get("/xrpc/com.atproto.{method}", self._xrpc)
        app.router.add_get("/{did}", self._directory)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", self._port).start())
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _play(self, until):
        for frame in self._frames[self.position : until]:
            decoder = cbor2.CBORDecoder(io.BytesIO(frame))
            kind, body = decoder.decode()["t"], decoder.decode()
            if kind == "#account":
                self._statuses[body["did"]] = body.get("status", "active")
            elif kind in ("#commit", "#sync"):
                self._heads[body.get("repo") or body["did"]] = self._keep_blocks(body["blocks"])
        self.position = until
        async with self._played:
            self._played.notify_all()

    def _keep_blocks(self, car):
        """Store a CAR's blocks and return its root."""
        stream = io.BytesIO(car)
        header = cbor2.loads(stream.read(_read_varint(stream)))
        while size := _read_varint(stream):
            section = stream.read(size)
            self._blocks[section[:36]] = section[36:]
        return _link(header["roots"][0])

    def _walk(self, did):
        """Yield (path, CID) for each block of the repo; the commit and tree nodes have no path."""
        yield None, self._heads[did]
        nodes = [self._commit(did)["data"]]
        while nodes:
            cid = _link(nodes.pop())
            yield None, cid
            node, key = cbor2.loads(self._blocks[cid]), b""
            nodes += filter(None, [node["l"], *(entry["t"] for entry in node["e"])])
            for entry in node["e"]:
                key = key[: entry["p"]] + entry["k"]
                yield key.decode(), _link(entry["v"])

    def _commit(self, did):
        return cbor2.loads(self._blocks[self._heads[did]])

    def _export(self, did):
        self.exports[did] += 1
        if _text(self._heads[did]) == EXPECTED[did]["commit"]:
            return (CAPTURES / EXPECTED[did]["car"]).read_bytes()
        header = {"roots": [cbor2.CBORTag(42, b"\0" + self._heads[did])], "version": 1}
        cids = dict.fromkeys(cid for _, cid in self._walk(did))
        sections = [cbor2.dumps(header), *(cid + self._blocks[cid] for cid in cids)]
        return b"".join(_varint(len(section)) + section for section in sections)

    def _document(self, did):
        versions = _IDENTITIES.get(did, {}).get("documents", [])
        known = [v["document"] for v in versions if v["afterSeq"] < self.position]
        if known and known[-1]:
            return json.loads(json.dumps(known[-1]).replace(_RECORDED_URL, self.url))
        return None

    def _hosted(self):
        return [did for did in self._heads if self._statuses[did] != "deleted"]

    def _status(self, did):
        if self._statuses[did] == "active":
            return {"did": did, "active": True, "rev": self._commit(did)["rev"]}
        return {"did": did, "active": False, "status": self._statuses[did]}

    def _head(self, did):
        return _text(self._heads[did]), self._commit(did)["rev"]

    async def _subscribe(self, request):
        socket = web.WebSocketResponse()
        sent = int(request.query.get("cursor", self.position))
        await socket.prepare(request)

        async def send():
            nonlocal sent
            while True:
                async with self._played:
                    while sent >= self.position:
                        await self._played.wait()
                await socket.send_bytes(self._frames[sent])
                sent += 1

        sending = asyncio.create_task(send())
        try:
            await socket.receive()  # answers pings until the client leaves
        finally:
            sending.cancel()
        return socket

    async def _directory(self, request):
        did = request.match_info["did"]
        if document := self._document(did):
            return web.json_response(document)
        why = "not available" if did in self._heads else "not registered"
        return web.json_response({"message": f"DID {why}: {did}"}, status=404)

    async def _xrpc(self, request):
        method, query = request.match_info["method"], request.query
        if method == "sync.listRepos":
            repos = [
                self._status(did) | dict(zip(("head", "rev"), self._head(did), strict=True))
                for did in self._hosted()
            ]
            return web.json_response({"repos": repos})
        if method == "identity.resolveHandle":
            for did in self._hosted():
                if self._document(did)["alsoKnownAs"] == [f"at://{query['handle']}"]:
                    return web.json_response({"did": did})
            return _refusal("HandleNotFound")
        if did := query.get("did") or query.get("repo"):
            return self._about_repo(method, did)
        return _refusal("InvalidRequest")

    def _about_repo(self, method, did):
        if did not in self._hosted():
            return _refusal("RepoNotFound")
        if method == "sync.getRepoStatus":
            return web.json_response(self._status(did))
        if error := _ERRORS.get(self._statuses[did]):
            return _refusal(error)
        if method == "sync.getRepo":
            return web.Response(body=self._export(did), content_type="application/vnd.ipld.car")
        if method == "sync.getLatestCommit":
            return web.json_response(dict(zip(("cid", "rev"), self._head(did), strict=True)))
        if method == "repo.describeRepo":
            collections = sorted({path.split("/")[0] for path in self.cids(did)})
            return web.json_response({"did": did, "collections": collections})
        return _refusal("InvalidRequest")


def _refusal(error):
    return web.json_response({"error": error, "message": error}, status=400)


def _recorded_frames():
    stream = io.BytesIO((CAPTURES / "frames.bin").read_bytes())
    frames = []
    while length := stream.read(4):
        frames.append(stream.read(int.from_bytes(length)))
    return frames


def _link(tag):
    return tag.value[1:]


def _text(cid):
    return "b" + base64.b32encode(cid).decode().rstrip("=").lower()


def _read_varint(stream):
    """Zero at the end of the stream."""
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return value


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
