"""The ways in which a host answers badly."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from streams.simulator.data.car import read_car, section, write_car
from streams.simulator.data.identifiers import cid_of, cid_text, tid
from streams.simulator.data.repository import Repository, with_commit
from streams.simulator.model.exchange import CAR, Answer, Request, XrpcError, json_answer
from streams.simulator.model.frames import flip_a_bit, forged

FaultKind = Literal[
    "delay",
    "hang",
    "status",
    "redirect",
    "bad-json",
    "bad-entries",
    "repeated-cursor",
    "cut",
    "stall",
    "oversize",
    "gzip-bomb",
    "incomplete",
    "corrupt",
    "forged",
    "missing",
    "wrong",
    "cloudflare",
    "endless",
    "drip",
    "race",
]

_LISTINGS = ("listRepos", "listReposByCollection", "listHosts")
_PARTIAL_READS = ("/xrpc/com.atproto.sync.getRecord", "/xrpc/com.atproto.sync.getBlocks")
_STREAMS = ("subscribeRepos", "subscribeEvents", "/subscribe", "/export/stream")
_ABSENT = {401: "AuthMissing", 400: "InvalidRequest", 404: "NotFound"}
_FILLER_BYTES = 1 << 16
_ERRORS = {401: "AuthMissing", 403: "Forbidden", 429: "RateLimitExceeded"}
_BAD_ENTRIES = [None, "text", {}, {"did": "not a DID", "hostname": "not a host"}, {"did": 7}]


@dataclass(eq=False)
class InjectedFault:
    """A standing order to spoil the answers to matching requests."""

    kind: FaultKind
    method: str | None = None
    did: str | None = None
    count: int | None = None
    """How many answers to spoil; None for all, until cleared."""
    after: int = 0
    """How many matching requests pass first."""
    status: int | None = None
    error: str | None = None
    headers: Mapping[str, str] | None = None
    seconds: float = 0.0
    size: int = 64 << 20
    to: str = ""
    hits: int = 0
    action: Callable[[], object] = lambda: None
    """What a "race" does just before the answer is made."""

    def clear(self) -> None:
        self.count = self.hits

    @property
    def spent(self) -> bool:
        return self.count is not None and self.hits >= self.count

    def triggers(self, request: Request) -> bool:
        """Whether this request is spoilt. Counts it."""
        if self.spent or not self._concerns(request):
            return False
        if self.after > 0:
            self.after -= 1
            return False
        self.hits += 1
        return True

    def _concerns(self, request: Request) -> bool:
        if self.method not in (None, request.method) or self.did not in (None, request.did):
            return False
        match self.kind:
            case "delay" | "hang" | "status" | "redirect" | "missing" | "cloudflare" | "race":
                return True
            case "bad-entries" | "repeated-cursor" | "endless":
                return request.method in _LISTINGS
            case "bad-json":
                return request.method not in ("getRepo", *_STREAMS)
            case "wrong":
                return request.method not in _STREAMS
            case "cut" | "stall" | "oversize" | "gzip-bomb" | "drip" if self.method:
                return request.method not in _STREAMS
            case "incomplete" | "corrupt" if self.method and request.path in _PARTIAL_READS:
                return True
            case "forged" if self.method and request.path == _PARTIAL_READS[0]:
                return True
        return request.method == "getRepo"

    def intercept(self, request: Request) -> Answer | None:
        """The answer that comes in place of the host's own, if this fault gives one."""
        if self.kind == "hang":
            return Answer(0, delivery="hang")
        if self.kind == "redirect":
            return Answer(self.status or 302, {"location": self.to + request.target})
        if self.kind == "missing":
            status = self.status or 501
            error = _ABSENT.get(status, "MethodNotImplemented")
            return XrpcError(status, error, "Method Not Implemented").answer
        if self.kind == "cloudflare":
            status = self.status or 521
            headers = {"content-type": "text/plain; charset=UTF-8", "server": "cloudflare"}
            return Answer(status, headers, f"error code: {status}".encode())
        if self.kind == "status":
            status = self.status or 500
            error = self.error or _ERRORS.get(status, "InternalServerError")
            answer = XrpcError(status, error, "Simulated failure").answer
            answer.headers |= {name.lower(): text for name, text in (self.headers or {}).items()}
            return answer
        return None

    def spoil(self, answer: Answer, request: Request, repo: Repository | None) -> Answer:
        """Damage a successful, uncompressed answer."""
        half = answer.body[: len(answer.body) // 2]
        match self.kind:
            case "cut" | "stall":
                return replace(answer, body=half, delivery=self.kind)
            case "bad-json":
                return replace(answer, body=half)
            case "oversize":
                filler, count = _filler(answer, self.size)
                return replace(answer, body=answer.body + filler * count)
            case "gzip-bomb":
                body = _gzip_repeated(answer.body, *_filler(answer, self.size))
                return Answer(200, answer.headers | {"content-encoding": "gzip"}, body)
            case "bad-entries" | "repeated-cursor" | "endless":
                return self._spoil_listing(answer, request)
            case "drip":
                return replace(answer, delivery="drip", interval=self.seconds or 1.0)
            case "wrong":
                return _untrue(answer, request)
        if repo and request.path in _PARTIAL_READS:
            return replace(answer, body=self._spoil_blocks(answer.body, repo))
        return replace(answer, body=self._spoil_export(repo)) if repo else answer

    def _spoil_listing(self, answer: Answer, request: Request) -> Answer:
        page = answer.json()
        if self.kind == "bad-entries":
            name = "hosts" if "hosts" in page else "repos"
            page[name] = _BAD_ENTRIES + page[name]
        elif self.kind == "endless":
            # Hosts ignore what follows "::". After the last page, the listing starts over.
            page["cursor"] = f"{page.get('cursor', '0').partition('::')[0]}::{self.hits}"
        else:
            page["cursor"] = request.params.get("cursor") or page.get("cursor", "0")
        return json_answer(page)

    def _spoil_export(self, repo: Repository) -> bytes:
        blocks = repo.content()
        if self.kind == "forged":
            return with_commit(forged(repo, repo.head), blocks)
        cid, block = blocks.pop()
        if self.kind == "corrupt":
            blocks.append((cid, flip_a_bit(block)))
        return with_commit(repo.head, blocks)

    def _spoil_blocks(self, car: bytes, repo: Repository) -> bytes:
        root, blocks = read_car(car)
        if self.kind == "forged":
            return with_commit(forged(repo, repo.head), blocks[1:])
        altered = [(cid, flip_a_bit(block)) for cid, block in blocks[-1:]]
        return write_car(root, blocks[:-1] + (altered if self.kind == "corrupt" else []))


def _untrue(answer: Answer, request: Request) -> Answer:
    """A well-formed answer that is false: no blocks, an empty list, another head, DID or status."""
    if answer.headers.get("content-type") == CAR:
        return replace(answer, body=write_car(read_car(answer.body)[0], []))
    if not answer.headers.get("content-type", "").partition(";")[0].endswith("json"):
        return replace(answer, body=b"")
    body: dict[str, Any] = answer.json()
    body = {name: [] if isinstance(value, list) else value for name, value in body.items()}
    body.pop("cursor", None)
    if "cid" in body:
        body["cid"] = cid_text(cid_of(answer.body))
    if request.method == "getLatestCommit":
        body["rev"] = tid(int(request.time * 1e6))
    elif request.method == "getRepoStatus":
        status = {"active": False, "status": "deactivated"} if body["active"] else {"active": True}
        body = {"did": body["did"]} | status
    elif request.method == "resolveHandle":
        body["did"] = "did:plc:" + "a" * 24
    return json_answer(body)


def _filler(answer: Answer, size: int) -> tuple[bytes, int]:
    """Padding that leaves the body valid, and how many of it take the body past `size`."""
    filler = b" " * _FILLER_BYTES
    if answer.headers.get("content-type") == CAR:
        filler = section(cid_of(filler), filler)
    return filler, size // len(filler) + 1


def _gzip_repeated(body: bytes, filler: bytes, count: int) -> bytes:
    """Gzip `body + filler * count` without building it: fully flushed pieces can be repeated."""
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start = deflater.compress(body) + deflater.flush(zlib.Z_FULL_FLUSH)
    piece = deflater.compress(filler) + deflater.flush(zlib.Z_FULL_FLUSH)
    checksum = zlib.crc32(body)
    for _ in range(count):
        checksum = zlib.crc32(filler, checksum)
    length = (len(body) + len(filler) * count) % 2**32
    trailer = checksum.to_bytes(4, "little") + length.to_bytes(4, "little")
    return b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + start + piece * count + deflater.flush() + trailer
