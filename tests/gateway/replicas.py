"""Gateways in the test's own loop, on real Kafka, with no worker behind them."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, suppress

import aiohttp

from streams.broker.ports import free_port
from streams.consumer.group import open_group
from streams.consumer.offsets import CommittedOffset
from streams.gateway.server import serve_until
from streams.settings import Settings
from tests.gateway.samples import TOMBSTONE_HEADERS
from tests.support.kafka import create_topic, produce
from tests.support.waiting import async_wait_until

PATIENCE = 60
PARTITIONS = 2


class Socket:
    def __init__(self, socket):
        self.raw = socket

    async def read(self, count, *, ack=False):
        events = []
        while len(events) < count:
            events.append(json.loads(await self.raw.receive_str(timeout=PATIENCE)))
            if ack:
                await self.ack(events[-1])
        return events

    async def rkeys(self, count, *, ack=False):
        return [rkey(event) for event in await self.read(count, ack=ack)]

    async def ack(self, *events):
        for event in events:
            await self.raw.send_json({"type": "ack", "id": event["id"]})


def rkey(event):
    return event["record"]["rkey"]


async def commit_offset(broker, prefix, name, offset, days_ago):
    """Commit what a consumer of partition 0 would have, had it stopped that long ago."""
    async with open_group(Settings(broker=broker, topic_prefix=prefix), name) as group:
        group.consumer.assign([group.at(0)])
        await group.commit({0: CommittedOffset(read=offset, as_of=time.time() - days_ago * 86400)})


class Replica:
    def __init__(self, session, settings):
        self.url = f"http://{settings.bind}"
        self._session = session
        self._stop = asyncio.Event()
        self._serving = asyncio.create_task(serve_until(settings, self._stop))

    async def answers(self):
        if self._serving.done():
            self._serving.result()
        with suppress(aiohttp.ClientConnectionError):
            return await self.ask("GET", "/live")

    async def stop(self):
        self._stop.set()
        await self._serving

    async def ask(self, method, path, **options):
        """The status, and the body as JSON if it is that."""
        async with self._session.request(method, self.url + path, **options) as response:
            is_json = response.content_type == "application/json"
            return response.status, await (response.json() if is_json else response.text())

    async def connect(self, **options):
        return Socket(await self._session.ws_connect(self.url + "/channel", **options))

    async def metric(self, series):
        _, text = await self.ask("GET", "/metrics")
        values = dict(line.rsplit(" ", 1) for line in text.splitlines())
        return float(values.get(f"standpipe_{series}", 0))

    async def wait_for_outbox(self, count):
        async def reached():
            return (await self.ask("GET", "/stats/outbox-buffer"))[1] == {"outbox_buffer": count}

        await async_wait_until(reached, what=f"{count} events without an ack")


class Deployment(AsyncExitStack):
    def __init__(self, broker, prefix):
        super().__init__()
        self.broker, self.prefix = broker, prefix
        create_topic(broker, prefix + "events", PARTITIONS, {"delete.retention.ms": 30 * 86400_000})
        self._session = aiohttp.ClientSession()
        self.push_async_callback(self._session.close)

    async def start(self, **settings):
        usual = {"broker": self.broker, "bind": f"127.0.0.1:{free_port()}", "session_timeout": 20}
        replica = Replica(self._session, Settings(topic_prefix=self.prefix, **usual | settings))
        await async_wait_until(replica.answers, what="the gateway")
        self.push_async_callback(replica.stop)
        return replica

    async def write(self, *pairs, partition=0):
        topic = self.prefix + "events"
        await asyncio.to_thread(produce, self.broker, topic, pairs, partition, TOMBSTONE_HEADERS)
