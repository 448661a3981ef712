"""Truth and control over HTTP, for a simulator that runs in another process."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import orjson
from aiohttp import web

from streams.simulator.actions.publisher import FrameFault, HintFault, require_one_of
from streams.simulator.model.accounts import Truth
from streams.simulator.model.faults import InjectedFault
from streams.simulator.serving.listener import CONTROL_PREFIX
from streams.simulator.serving.traffic import Traffic

ACTIONS = (
    "populate",
    "create_account",
    "write",
    "create",
    "update",
    "delete",
    "write_unreadable",
    "random_write",
    "rotate_key",
    "change_handle",
    "deactivate",
    "take_down",
    "activate",
    "delete_account",
    "tombstone",
    "migrate",
    "sync",
    "forge",
    "flush",
    "trim",
    "reset_sequence",
    "drop_sockets",
    "silence_sockets",
    "fault",
    "clear_faults",
    "set_down",
    "forget_requests",
    "write_odd_numbers",
    "forge_hint",
    "set_profile",
    "relay_take_down",
    "relay_reinstate",
    "miss_repo",
    "lose_block",
    "recover_blocks",
    "nullify_operation",
)


class ControlApi:
    """A GET takes its arguments from the query, a POST from a JSON object."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._network = traffic.network
        self._routes: dict[tuple[str, str], Callable[..., Any]] = {
            ("GET", "status"): self._status,
            ("GET", "truth"): self._truth,
            ("GET", "published"): self._published,
            ("POST", "act"): self._act,
            ("POST", "rate"): self._rate,
            ("POST", "prepare"): self._prepare,
            ("POST", "release"): self._release,
            ("POST", "warm"): self._warm,
        }

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        route = self._routes.get((request.method, request.path.removeprefix(CONTROL_PREFIX)))
        if route is None:
            known = ", ".join(f"{verb} {CONTROL_PREFIX}{name}" for verb, name in self._routes)
            return _json({"message": f"No such route. There are: {known}"}, 404)
        # A web page cannot send this type to another origin unasked.
        if request.method == "POST" and request.content_type != "application/json":
            return _json({"message": "Send a JSON object as application/json"}, 415)
        try:
            posted = request.method == "POST"
            arguments = orjson.loads(await request.read()) if posted else dict(request.query)
            return _json(await asyncio.to_thread(route, **arguments))
        except (AttributeError, TypeError, ValueError) as error:
            return _json({"message": str(error)}, 400)

    def _status(self) -> dict[str, Any]:
        for jetstream in self._network.jetstreams:
            if jetstream.requests:  # one that nobody uses is spared the decoding
                jetstream.log.catch_up()
        hosts = {
            host.name: {
                "url": host.url,
                "seq": host.log.seq,
                "subscribers": host.subscribers,
                "requests": len(host.requests),
                "peak_in_flight": host.peak_in_flight,
            }
            for host in self._network.servers
        }
        return {
            "repos": len(self._network.dids),
            "rate": self._traffic.rate,
            "held": self._network.frames_held,
            "hosts": hosts,
        }

    def _truth(self, did: str | None = None, values: str = "true") -> dict[str, Any]:
        with self._network.lock:
            truths = [self._network.truth(each) for each in ([did] if did else self._network.dids)]
        return {truth.did: _describe(truth, values=values != "false") for truth in truths}

    def _published(self, cursor: str = "0") -> list[dict[str, Any]]:
        with self._network.lock:
            entries = self._network.relay.log.after(int(cursor))
        return [
            {"seq": seq, "did": frame.did, "rev": frame.rev, "time": time}
            for seq, frame, time in entries
        ]

    def _act(
        self,
        action: str,
        frames: FrameFault | None = None,
        hints: HintFault | None = None,
        **arguments: Any,
    ) -> Any:
        require_one_of(action, ACTIONS)
        with (
            self._network.frames(frames) if frames else nullcontext(),
            self._network.hints(hints) if hints else nullcontext(),
        ):
            result = getattr(self._network, action)(**arguments)
        return {"result": None if isinstance(result, InjectedFault) else result}

    def _rate(self, rate: float) -> dict[str, Any]:
        self._traffic.set_rate(rate)
        return self._status()

    def _prepare(self, commits: int) -> dict[str, Any]:
        self._traffic.prepare(commits)
        return self._status()

    def _release(self, count: int | None = None, rate: float | None = None) -> dict[str, Any]:
        self._traffic.release(count, rate and float(rate))
        return self._status()

    def _warm(self) -> dict[str, Any]:
        for did in self._network.dids:
            self._network.export(did, gzipped=True)
        return self._status()


def _describe(truth: Truth, *, values: bool) -> dict[str, Any]:
    described: dict[str, Any] = {
        "status": truth.status,
        "handle": truth.handle,
        "rev": truth.rev,
        "pds": truth.pds,
        "cids": truth.cids,
    }
    if values:
        described["values"] = {path: value for path, (_, value) in truth.records.items()}
    return described


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")
