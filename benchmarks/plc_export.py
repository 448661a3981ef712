"""The cost of `--plc-export`: `python -m benchmarks.plc_export`."""

import asyncio
import time
from base64 import b32encode, urlsafe_b64encode
from functools import partial
from random import Random

import click
import orjson
from aiohttp import web

from benchmarks.contenders import Failed, Standpipe
from benchmarks.playback import Playback
from benchmarks.report import Figures, by_process, json_option, measure, show, size_option
from benchmarks.trial import SETTLE, staged

_PAGE = 1000
_PATIENCE = 600


def _line(random: Random, seq: int) -> bytes:
    """A new account's operation, of the shape and size that Bluesky's PDSes write."""

    def text(length: int) -> str:
        return b32encode(random.randbytes(length)).decode().lower()[:length]

    pds = f"https://pds{seq % 80}.us-east.host.sim.test"
    operation = {
        "sig": urlsafe_b64encode(random.randbytes(64)).decode().rstrip("="),
        "prev": None,
        "type": "plc_operation",
        "services": {"atproto_pds": {"type": "AtprotoPersonalDataServer", "endpoint": pds}},
        "alsoKnownAs": [f"at://{text(12)}.sim.test"],
        "rotationKeys": [f"did:key:zQ3s{text(45)}" for _ in range(2)],
        "verificationMethods": {"atproto": f"did:key:zQ3s{text(45)}"},
    }
    return orjson.dumps(
        {
            "type": "sequenced_op",
            "did": f"did:plc:{text(24)}",
            "operation": operation,
            "cid": f"bafyrei{text(52)}",
            "createdAt": "2024-11-15T12:00:00.000Z",
            "seq": seq,
        }
    )


class ExportPlayback(Playback):
    """Its directory serves `/export` once it is `open`, and has no stream."""

    def __init__(self, operations: int) -> None:
        super().__init__([])
        random = Random(1)
        self._lines = [_line(random, seq) for seq in range(1, operations + 1)]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/export/stream":
            return web.Response(status=404)
        if request.path != "/export":
            return await super()._handle(request)
        await self.open.wait()
        after = int(request.query["after"])
        return web.Response(body=b"\n".join(self._lines[after : after + _PAGE]))


async def copy(operations: int) -> Figures:
    make = partial(Standpipe, options=["--plc-export", f"--stall-timeout={_PATIENCE}"])
    async with staged(make, ExportPlayback(operations)) as standpipe, standpipe.running():
        await asyncio.sleep(SETTLE)
        before, began = standpipe.meter.cpu(), time.perf_counter()
        standpipe.playback.open.set()
        while (copied := await standpipe.metric("standpipe_plc_operations_total")) < operations:
            if time.perf_counter() > began + _PATIENCE + operations / 1000:
                raise Failed(f"Only {copied:,.0f} operations were copied.")
            await asyncio.sleep(1)
        seconds, cpu = time.perf_counter() - began, standpipe.meter.cpu() - before
    return {
        "Operations a CPU-second, of identity": operations / cpu["identity"],
        "Operations a CPU-second, of all processes": operations / sum(cpu.values()),
        "Operations a second": operations / seconds,
        **by_process("CPU-seconds", cpu),
        "Peak memory of identity, MB": standpipe.meter.peaks["identity"],
    }


@click.command()
@size_option("--operations", 500_000, "How many the directory holds.")
@json_option
def main(operations: int, as_json: bool) -> None:
    """Copy a directory into a real instance: HTTP, parsing, Kafka, the changelog and RocksDB."""
    show({"plc-export": measure(copy(operations))}, as_json=as_json)


if __name__ == "__main__":
    main()
