"""Writers of `events` that decide when they commit, and a client of `/subscribe`."""

import asyncio
import json
import secrets
import time
from contextlib import AsyncExitStack

import aiohttp
from confluent_kafka import Producer

from tests.gateway.replicas import PATIENCE


class Writer:
    """Writes one partition in transactions, as a worker does whose clock is `skew` seconds off."""

    def __init__(self, deployment, partition, skew=0):
        self._topic, self._partition, self._skew = deployment.prefix + "events", partition, skew
        config = {"bootstrap.servers": deployment.broker, "transactional.id": secrets.token_hex(8)}
        self._producer = Producer(config | {"retry.backoff.ms": 5, "linger.ms": 5})
        self._ready = False

    async def begin(self, *pairs, headers=None):
        await asyncio.to_thread(self._begin, pairs, headers)

    async def commit(self):
        await asyncio.to_thread(self._producer.commit_transaction, PATIENCE)

    async def abort(self):
        await asyncio.to_thread(self._producer.abort_transaction, PATIENCE)

    async def write(self, *pairs, headers=None):
        await self.begin(*pairs, headers=headers)
        await self.commit()

    def _begin(self, pairs, headers):
        if not self._ready:
            self._producer.list_topics(self._topic, PATIENCE)
            self._producer.init_transactions(PATIENCE)
            self._ready = True
        self._producer.begin_transaction()
        now = int((time.time() + self._skew) * 1000)
        for key, value in pairs:
            self._producer.produce(
                self._topic, value, key, self._partition, timestamp=now, headers=headers or {}
            )
        assert self._producer.flush(PATIENCE) == 0


class Client:
    """It keeps the greatest `time_us` as its cursor, as the published clients do."""

    def __init__(self, socket):
        self.socket = socket
        self.events = []

    @property
    def cursor(self):
        return max(event["time_us"] for event in self.events)

    async def read(self, count=1):
        events = [json.loads(await self.socket.receive_str(timeout=PATIENCE)) for _ in range(count)]
        self.events += events
        return events

    async def names(self, count=1):
        return [name(event) for event in await self.read(count)]

    async def until(self, last):
        """The names of the events up to the one named `last`."""
        names = await self.names()
        while names[-1] != last:
            names += await self.names()
        return names

    async def closed(self):
        """Read to the end, and return the close frame's code and reason."""
        while (message := await self.socket.receive(PATIENCE)).type is aiohttp.WSMsgType.TEXT:
            self.events.append(json.loads(message.data))
        return message.data, message.extra

    async def update(self, **payload):
        await self.socket.send_json({"type": "options_update", "payload": payload})


class Clients(AsyncExitStack):
    def __init__(self):
        super().__init__()
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.push_async_callback(self._session.close)

    async def connect(self, server, socket=None, **params):
        """`server` is a URL or has one, and `socket` has options of `ws_connect`."""
        url = getattr(server, "url", server) + "/subscribe"
        return Client(await self._session.ws_connect(url, params=params, **socket or {}))


def name(event):
    return event["commit"]["rkey"] if event["kind"] == "commit" else event["kind"]


def rises(events):
    times = [event["time_us"] for event in events]
    return times == sorted(set(times))
