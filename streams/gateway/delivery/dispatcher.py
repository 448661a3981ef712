"""Keeps the outbox filled from `events`, for as long as it has a subscriber."""

import asyncio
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
from streams.views.problems import Problem

Mode = Literal["channel", "channel-no-acks", "webhook"]
_FETCH = 1000
_DRAIN_TIMEOUT = 4  # seconds, at most
_STUCK = 0.75  # of the retry timeout: a wait for an ack that counts as a problem
_QUIET_FETCH_WAIT_MS = 1000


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
        self.sending_problem = ""  # a sentence, while it lasts
        self.halted = asyncio.Event()  # set while the group is too far behind to go on
        self._settings = settings
        self._sending = True
        self._wanted = asyncio.Event()
        self._unwanted = asyncio.Event()
        self._acked = asyncio.Event()
        self._reading_problem: Problem | None = None
        self._waiting: deque[tuple[object, asyncio.Future[None]]] = deque()
        # For each subscriber, how often it has let the retry timeout pass since its last ack.
        self._timeouts: dict[object, int] = {}

    @contextmanager
    def subscribe(self) -> Iterator[object]:
        """Join as a socket or as the webhook. What it leaves unacked goes to another at once."""
        subscriber = object()
        self._timeouts[subscriber] = 0
        self._unwanted.clear()
        self._wanted.set()
        try:
            yield subscriber
        finally:
            del self._timeouts[subscriber]
            self.resend(self.outbox.in_flight_to(subscriber))
            if not self.subscribers:
                self.halted.clear()
                self._wanted.clear()
                self._unwanted.set()

    async def take(self, subscriber: object, count: int, size: int) -> list[Envelope]:
        """Wait for envelopes. Subscribers that wait are served in turn, each with a fair share."""
        while True:
            try:
                await self._wait_turn(subscriber)
                share = min(count, math.ceil(self.outbox.ready / self.subscribers))
                envelopes = self.outbox.take(subscriber, share, size, time.monotonic())
            finally:
                self._wake()
            if envelopes:
                metrics.DELIVERED.add(self.name, amount=sum(each.events for each in envelopes))
                if again := sum(each.events for each in envelopes if each.sends > 1):
                    metrics.REDELIVERED.add(self.name, amount=again)
                return envelopes

    def ack(self, envelope_id: int, subscriber: object) -> None:
        self._timeouts[subscriber] = 0
        self.outbox.ack(envelope_id)
        self._acked.set()
        self._wake()

    def resend(self, envelopes: list[Envelope]) -> None:
        self.outbox.resend(envelopes)
        self._wake()

    async def run(self) -> None:
        # A long wait in the broker costs less while idle, and drains a backlog more slowly.
        quiet = self._settings.single_process
        options = {"fetch_max_wait_ms": _QUIET_FETCH_WAIT_MS} if quiet else {}
        while True:
            await self._wanted.wait()
            try:
                async with (
                    open_group(self._settings, self.group, **options) as group,
                    group.join(self.outbox) as member,
                ):
                    await until_one_ends(self._feed(member), self._unwanted.wait())
            except FellBehind as error:
                remedy = f"Empty your copy, then run `standpipe replay {self.name} --from-start`."
                self._report("group-behind", self.group, str(error), remedy)
                if self.subscribers:
                    self.halted.set()
                await asyncio.sleep(1)
            except KAFKA_ERRORS as error:
                remedy = "Check that the broker runs. Delivery goes on when it is back."
                self._report("kafka-away", "", outage(error), remedy)
                await asyncio.sleep(1)
                if not self.subscribers:
                    self._reading_problem = None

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

    def problems(self, now: float) -> Iterator[Problem]:
        if self._reading_problem:
            yield self._reading_problem
        waited = self.outbox.oldest_wait(time.monotonic())
        if self.sending_problem:
            yield Problem(
                kind="webhook-failing",
                since=now - waited,
                message=self.sending_problem,
                remedy="Mend the receiver or --webhook-url. Events are sent until they succeed.",
            )
        elif waited > _STUCK * self._settings.retry_timeout:
            yield Problem(
                kind="consumer-stuck",
                since=now - waited,
                message=f"The {self.name}'s consumer leaves an event without an ack, "
                "which holds back the later ones of its repo.",
                remedy="Look for the event in the consumer's log, or restart the consumer. "
                "One that never acks needs --disable-acks.",
            )

    @property
    def subscribers(self) -> int:
        return len(self._timeouts)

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
                    self._reading_problem = None
                self._wake()
                await asyncio.sleep(0)  # a fetch from the buffer lets nothing else run
            if self.mode != "webhook" and (now := time.monotonic()) >= next_resend:
                next_resend = now + min(1, timeout / 4)
                if self.mode == "channel" or self.subscribers > 1:
                    self.take_back(self.outbox.sent_before(now - timeout))

    def take_back(self, overdue: list[Envelope]) -> None:
        """Send these again, and count that against the subscribers that had them."""
        for subscriber in {each.subscriber for each in overdue} & self._timeouts.keys():
            self._timeouts[subscriber] += 1
        self.resend(overdue)

    def _report(self, kind: str, subject: str, message: str, remedy: str) -> None:
        self._reading_problem = Problem(
            kind=kind, subject=subject, since=time.time(), message=message, remedy=remedy
        )

    async def _wait_turn(self, subscriber: object) -> None:
        place = subscriber, asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        self._wake()
        try:
            await place[1]
        finally:
            self._waiting.remove(place)

    def _wake(self) -> None:
        """One that has let a timeout pass gets nothing while another has not, until it acks."""
        if not (self._sending and self._waiting and self.outbox.ready):
            return
        subscriber, turn = self._waiting[0]
        if self._timeouts.get(subscriber):
            subscriber, turn = min(self._waiting, key=lambda each: self._timeouts.get(each[0], 0))
            if self._timeouts.get(subscriber) and not all(self._timeouts.values()):
                return
        if not turn.done():
            turn.set_result(None)
