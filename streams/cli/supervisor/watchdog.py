"""Noticing a worker or a broker that is there and does not answer."""

import asyncio
import struct

from streams.settings import address

PERIOD = 4.0  # seconds from one probe to the next, and for its answer
MISSES = 6  # in a row. They are counted and not timed, so a machine that slept has missed one.
STARTING_MISSES = 8  # for one that has never answered, and may still be importing

LIVE = b"GET /live HTTP/1.0\r\n\r\n"
# Its length, then ApiVersions in version 0, a correlation id, and no client id.
API_VERSIONS = struct.pack(">ihhih", 10, 18, 0, 0, -1)


async def until_silent(where: str, request: bytes, period: float = PERIOD) -> float:
    """Probe HOST:PORT until it has stopped answering, and return for how many seconds it has."""
    misses, limit = 0, STARTING_MISSES
    while misses < limit:
        probe = asyncio.create_task(answers(where, request))
        try:
            await asyncio.sleep(period)
            answered = probe.done() and probe.result()
        finally:
            probe.cancel()
        misses, limit = (0, MISSES) if answered else (misses + 1, limit)
    return misses * period


async def answers(where: str, request: bytes) -> bool:
    """The kernel accepts connections for a frozen process, so only an answer counts."""
    try:
        reader, writer = await asyncio.open_connection(*address(where))
        try:
            writer.write(request)
            return bool(await reader.read(4096))
        finally:
            writer.close()
    except OSError:
        return False
