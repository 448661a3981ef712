"""Keeps the outbox filled from `events`, for as long as it has a subscriber."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from streams import metrics
from streams.consumer.group import FellBehind, Member, open_group
from streams.gateway.delivery.encoder import Encoder
from streams.gateway.delivery.outbox import Envelope, Outbox
from streams.gateway.http.errors import outage
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.settings import Settings
from streams.tasks import until_one_ends

log = logging.getLogger(__name__)

Mode = Literal["channel", "channel-no-acks", "webhook"]
_FETCH = 1000
_DRAIN_TIMEOUT = 4  # seconds, at most


class Delivery:
    """One replica's share of the consumer group behind `/channel` or the webhook.

    It is in the group only while it has a subscriber, so that a replica with no socket holds no
    partition, and a socket on any replica is enough to receive everything.
    """

    def __init__(self, settings: Settings) -> None:
        self.name = "webhook" if settings.webhook_url else "channel"
        self.mode: Mode = "channel-no-acks" if settings.disable_acks else "channel"
        if settings.webhook_url:
            self.mode = "webhook"
        self.group = settings.topic_prefix + self.name
        self.outbox = Outbox(settings.window_events, settings.window_bytes)
        self.subscribers = 0
        self.reading_problem = ""  # each a sentence, while it lasts
        self.sending_problem = ""
        self.halted = asyncio.Event()  # set while the group is too far behind to go on
        self._settings = settings
        self._sending = True
        self._wanted = asyncio.Event()
        self._unwanted = asyncio.Event()
        self._acked = asyncio.Event()
        self._waiting: deque[asyncio.Future[None]] = deque()

    @contextmanager
    def subscribe(self) -> Iterator[object]:
        """Join as a socket or as the webhook. What it leaves unacked goes to another at once."""
        subscriber = object()
        self.subscribers += 1
        self._unwanted.clear()
        self._wanted.set()
        try:
            yield subscriber
        finally:
            self.subscribers -= 1
            self.resend(self.outbox.in_flight_to(subscriber))
            if not self.subscribers:
                self.halted.clear()
                self._wanted.clear()
                self._unwanted.set()

    async def take(self, subscriber: object, count: int, size: int) -> list[Envelope]:
        """Wait for envelopes. Subscribers that wait are served in turn, each with a fair share."""
        while True:
            try:
                await self._wait_turn()
                share = min(count, math.ceil(self.outbox.ready / self.subscribers))
                envelopes = self.outbox.take(subscriber, share, size, time.monotonic())
            finally:
                self._wake()
            if envelopes:
                metrics.DELIVERED.add(self.name, amount=sum(each.events for each in envelopes))
                if again := sum(each.events for each in envelopes if each.sends > 1):
                    metrics.REDELIVERED.add(self.name, amount=again)
                return envelopes

    def ack(self, envelope_id: int) -> None:
        self.outbox.ack(envelope_id)
        self._acked.set()
        self._wake()

    def resend(self, envelopes: list[Envelope]) -> None:
        self.outbox.resend(envelopes)
        self._wake()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            try:
                async with (
                    open_group(self._settings, self.group) as group,
                    group.join(self.outbox) as member,
                ):
                    await until_one_ends(self._feed(member), self._unwanted.wait())
            except FellBehind as error:
                self._report(str(error))
                if self.subscribers:
                    self.halted.set()
                await asyncio.sleep(1)
            except KAFKA_ERRORS as error:
                self._report(outage(error))
                await asyncio.sleep(1)
                if not self.subscribers:
                    self.reading_problem = ""

    async def drain(self) -> None:
        """Send no more, and wait a little for as long as acks come, so that few are repeated."""
        self._sending = False
        deadline = time.monotonic() + _DRAIN_TIMEOUT
        with suppress(TimeoutError):
            while self.outbox.in_flight and time.monotonic() < deadline:
                self._acked.clear()
                async with asyncio.timeout(1):
                    await self._acked.wait()

    def read_gauges(self) -> None:
        metrics.UNACKED.set(self.outbox.unacked)
        metrics.UNACKED_AGE.set(self.outbox.oldest_wait(time.monotonic()))
        metrics.SOCKETS.set(self.sockets)

    @property
    def problems(self) -> list[str]:
        return [problem for problem in (self.reading_problem, self.sending_problem) if problem]

    @property
    def sockets(self) -> int:
        return 0 if self.mode == "webhook" else self.subscribers

    async def _feed(self, member: Member) -> None:
        encoder = Encoder(member.partitions)
        encode = encoder.joined if self.mode == "channel-no-acks" else encoder.one_per_event
        timeout = self._settings.retry_timeout
        limit = min(_FETCH, self._settings.window_events)
        next_resend = 0.0
        while True:
            owned = member.owned
            wanted = [number for number in owned if self.outbox.has_room(number)]
            if owned and not wanted:
                self._acked.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.25):
                        await self._acked.wait()
            else:
                max_wait = 0.25 if wanted == owned else 0.05  # a full window may have room soon
                for batch in await member.fetch(wanted, limit, max_wait):
                    for envelope in encode(batch):
                        self.outbox.add(envelope)
                if wanted:
                    self.reading_problem = ""
                self._wake()
                await asyncio.sleep(0)  # a fetch from the buffer lets nothing else run
            if self.mode == "channel" and (now := time.monotonic()) >= next_resend:
                next_resend = now + min(1, timeout / 4)
                self.resend(self.outbox.sent_before(now - timeout))

    def _report(self, problem: str) -> None:
        if problem != self.reading_problem:
            log.warning("Cannot deliver to the %s: %s", self.name, problem)
        self.reading_problem = problem

    async def _wait_turn(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._wake()
        try:
            await turn
        finally:
            self._waiting.remove(turn)

    def _wake(self) -> None:
        if self._sending and self._waiting and self.outbox.ready and not self._waiting[0].done():
            self._waiting[0].set_result(None)
