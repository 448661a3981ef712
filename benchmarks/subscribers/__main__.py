"""Many filtered clients of `/subscribe`: `python -m benchmarks.subscribers`."""

import asyncio
import base64
import os
import re
import resource
import time
from collections import Counter
from contextlib import ExitStack
from itertools import cycle
from random import Random
from urllib.parse import urlencode

import click

from benchmarks.contenders import Failed, Standpipe
from benchmarks.fixture import Fixture, Recipe, load
from benchmarks.playback import Playback
from benchmarks.readers import EVENTS, Reader, read_all
from benchmarks.report import Figures, by_process, json_option, measure, show, size_option
from benchmarks.trial import percentile, staged, started
from streams.simulator.data.records import POST

_ACCOUNTS = 50  # that most clients follow
_BY_COLLECTION = 5  # one client in so many takes all posts instead
_TIMED = 7  # and one in so many has its events timed, which would otherwise take a core
_revs = re.compile(rb'"commit":{"rev":"(\w{13})"').findall
_live = re.compile(rb'"live":true,"did":"([^"]+)","rev":"\w+","collection":"([^"]+)"').search


class _Subscriber(Reader, asyncio.Protocol):
    def __init__(self, *, timed: bool) -> None:
        super().__init__()
        self.reads: list[tuple[float, bytes]] | None = [] if timed else None
        self.answered = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.answered.set()
        self.take(data)
        if self.reads is not None:
            self.reads.append((time.perf_counter(), data))

    def delays(self, since: dict[str, float]) -> list[float]:
        found, tail = [], b""
        for at, data in self.reads or ():
            found += [at - since[rev.decode()] for rev in _revs(tail + data)]
            tail = (tail + data)[-30:]  # one byte less than a match
        return found


async def _connect(
    sockets: ExitStack, port: int, name: str, values: list[str], *, timed: bool
) -> _Subscriber:
    transport, client = await asyncio.get_running_loop().create_connection(
        lambda: _Subscriber(timed=timed), "127.0.0.1", port
    )
    sockets.callback(transport.abort)
    transport.write(
        b"GET /subscribe?%b HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\n"
        b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %b\r\n\r\n"
        % (urlencode({name: values}, doseq=True).encode(), base64.b64encode(os.urandom(16)))
    )
    await client.answered.wait()
    return client


async def _replay(port: int) -> None:
    """Read the whole topic, starting over every two seconds."""
    while True:
        with ExitStack() as socket:
            await _connect(socket, port, "history", ["true"], timed=False)
            await asyncio.sleep(2)


async def subscribers(fixture: Fixture, count: int, rate: int, replays: int) -> Figures:
    random, dids = Random(0), [repo.did for repo in fixture.repos]
    filters = [
        ("wantedDids", random.sample(dids, min(_ACCOUNTS, len(dids))))
        if number % _BY_COLLECTION
        else ("wantedCollections", [POST])
        for number in range(count)
    ]
    half = len(fixture.frames) // 2
    async with (
        staged(Standpipe, Playback([fixture])) as standpipe,
        started(standpipe, to_topic=True) as trial,
    ):
        await trial.backfill()
        alone, _ = await trial.paced(half, rate)
        before = await asyncio.to_thread(_live_changes, standpipe.broker)
        with ExitStack() as sockets:
            clients = [
                await _connect(sockets, standpipe.port, *each, timed=not turn)
                for each, turn in zip(filters, cycle(range(_TIMED)))
            ]
            for _ in range(replays):
                sockets.callback(asyncio.create_task(_replay(standpipe.port)).cancel)
            on_topic: dict[str, float] = {}
            trial.reader.arrivals = on_topic
            async with trial.expecting(half, settle=0) as served:
                await standpipe.playback.pace(half, rate, {})
            await asyncio.sleep(1)  # lest the counting below delay the last events
            changes = await asyncio.to_thread(_live_changes, standpipe.broker) - before
            for client, (_, values) in zip(clients, filters, strict=True):
                await client.reach(due := sum(changes[value] for value in values))
                if client.count != due:
                    raise Failed(f"A client got {client.count:,} events in place of {due:,}.")
    delays = [delay for client in clients for delay in client.delays(on_topic)]
    return {
        "Clients": count,
        "Commits/s": served.rate,
        "Events sent": sum(client.count for client in clients),
        "Added delay, p50, ms": percentile(delays, 0.5),
        "Added delay, p99, ms": percentile(delays, 0.99),
        "% of a core, with no client": alone.cores * 100,
        "% of a core, with the clients": served.cores * 100,
        **by_process("% of a core", served.cpu, 100 / served.seconds),
    }


def _live_changes(broker: str) -> Counter[str]:
    """How many each DID and each collection has had."""
    found = filter(None, (_live(each.value() or b"") for each in read_all(broker, EVENTS)))
    return Counter(part.decode() for each in found for part in each.groups())


@click.command()
@size_option("--clients", 1000, "How many connect.")
@size_option("--repos", 1000, "Accounts, of which most clients follow 50.")
@size_option("--rate", 500, "Commits a second.")
@size_option("--seconds", 20, "How long commits come, first with no client and then with all.")
@click.option("--replays", default=0, help="How many more keep reading from the start.")
@json_option
def main(clients: int, repos: int, rate: int, seconds: int, replays: int, as_json: bool) -> None:
    """Measure what the clients cost, and how much later they get an event than Kafka's client."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1024 + clients), hard))
    (fixture,) = load(Recipe(repos, 10 * repos, 2 * rate * seconds))
    show({"subscribe": measure(subscribers(fixture, clients, rate, replays))}, as_json=as_json)


if __name__ == "__main__":
    main()
