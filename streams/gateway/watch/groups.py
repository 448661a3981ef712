"""The consumer groups of `events`: how far behind they are, and whether that is a problem."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from streams import metrics
from streams.consumer.lags import GroupLag, GroupLags, open_group_lags
from streams.gateway.http.schemas import ConsumerGroup, ConsumerGroups
from streams.runtime.kafka.admin.tombstones import TombstoneLife
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.settings import Settings
from streams.views.problems import Problem

log = logging.getLogger(__name__)

MOST_GROUPS = 20  # which bounds the metrics' labels
ALARMING = 0.5  # of the tombstones' life
_FRESH_FOR = 5
_WAIT = 1
_TIMEOUT = 60
_LISTED = "Kafka lists only the groups that Standpipe's login may describe."
_REFUSED = "Standpipe's Kafka login may not see all groups: allow it Describe on yours."


class GroupWatch:
    """It measures only when asked to."""

    def __init__(self, settings: Settings, delivery_group: str) -> None:
        self.groups: ConsumerGroups | None = None  # None while Kafka does not tell
        self.backlog: int | None = None  # the delivery group's, once that has had a consumer
        self._settings = settings
        self._delivery_group = delivery_group
        self._life = TombstoneLife(settings, "events")
        self._asked_at = -float("inf")
        self._asked = asyncio.Event()
        self._measured = asyncio.Event()
        self._labels: set[str] = set()

    async def refresh(self) -> None:
        """Have old figures measured again, and wait a moment for that."""
        if time.monotonic() - self._asked_at >= _FRESH_FOR:
            self._asked_at = time.monotonic()
            self._measured.clear()
            self._asked.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT):
                    await self._measured.wait()

    async def run(self) -> None:
        while True:
            await self._asked.wait()
            try:
                async with open_group_lags(self._settings) as lags:
                    await self._measure_when_asked(lags)
            except KAFKA_ERRORS as error:
                log.debug("The groups' lag is not known: %r", error)
                self.groups = None
                self._asked.clear()
                self._measured.set()

    def problems(self, now: float) -> Iterator[Problem]:
        for each in self.groups.items if self.groups else ():
            if each.tombstone_life_used >= ALARMING:
                yield self._behind(each, now)

    async def _measure_when_asked(self, lags: GroupLags) -> None:
        while await self._asked.wait():
            async with asyncio.timeout(_TIMEOUT):
                await self._life.refresh()
                found = await lags.measure(self._delivery_group)
            self._publish(found, lags.refused)
            self._asked.clear()
            self._measured.set()

    def _publish(self, found: list[GroupLag], refused: bool) -> None:
        self.backlog = next((g.events for g in found if g.group == self._delivery_group), None)
        metrics.DELIVERY_BACKLOG.set(self.backlog or 0)
        worst = sorted(found, key=lambda each: (-each.seconds, each.group))[:MOST_GROUPS]
        items = [
            ConsumerGroup(
                group=each.group,
                lag_events=each.events,
                lag_seconds=each.seconds,
                tombstone_life_used=each.seconds / max(self._life.seconds, 1),
            )
            for each in worst
        ]
        has_login = self._settings.sasl_mechanism or self._settings.broker_cert_file
        note = _REFUSED if refused else _LISTED if has_login else ""
        self.groups = ConsumerGroups(items=items, total=len(found), note=note)
        for item in items:
            metrics.GROUP_LAG.set(item.lag_events, item.group)
            metrics.GROUP_HORIZON.set(item.tombstone_life_used, item.group)
        shown, self._labels = self._labels, {item.group for item in items}
        for gone in shown - self._labels:
            metrics.GROUP_LAG.remove(gone)
            metrics.GROUP_HORIZON.remove(gone)

    def _behind(self, group: ConsumerGroup, now: float) -> Problem:
        kept = f"the time for which deletes are kept ({self._life.seconds / 86400:g} days)"
        late = group.tombstone_life_used >= 1
        return Problem(
            kind="group-behind",
            subject=group.group,
            since=now - group.lag_seconds + ALARMING * self._life.seconds,
            message=f"The consumer group {group.group} is further behind than "
            + (f"{kept}, so it may have missed some." if late else f"half {kept}."),
            remedy=(
                "Empty its copy and rewind it to the start with `standpipe replay`."
                if late
                else "Start its consumer, or add more."
            )
            + " If it is gone for good, delete the group with Kafka's tools.",
        )
