"""A worker's place in its consumer group, kept by Faust's consumer thread.

The thread only joins, sends heartbeats and stores offsets, so a long step does not cost the
worker its session. Messages are fetched by `Fetcher`.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from streams.runtime.api.rows import encode_row
from streams.runtime.engine.checkpoint import WorkerContext
from streams.runtime.errors import ConfigurationError
from streams.runtime.group.assignment import Assignment, MemberMetadata, assign
from streams.runtime.kafka import clients

log = logging.getLogger(__name__)
# Our subclasses of Faust's services would otherwise log their chatter under our name.
FAUST_LOG = logging.getLogger("faust")

# A worker learns of a rebalance from a heartbeat, so this is most of a clean hand-over.
HEARTBEAT = 0.5
LONE_HEARTBEAT = 5.0  # in a single process, which hands nothing over
# A worker whose main loop has not polled the thread for this long gives up its partitions.
STUCK_AFTER = 60


class Assignor:
    """`assignment.assign` in the shape that aiokafka calls, from the thread."""

    name = "standpipe"

    def __init__(
        self, context: WorkerContext, describe: Callable[[Assignment], MemberMetadata]
    ) -> None:
        self.assignment = Assignment()
        self._context = context
        self._describe = describe

    def metadata(self, topics: set[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(
            0, sorted(topics), encode_row(self._describe(self.assignment))
        )

    def assign(self, _cluster: object, members: Mapping[str, Any]) -> dict[str, Any]:
        context = self._context
        prefix = context.settings.topic_prefix
        metadata = {
            name: MemberMetadata.model_validate_json(each.user_data)
            for name, each in members.items()
        }
        assignments = assign(metadata, context.counts[context.changelog], context.settings.standbys)
        return {
            name: ConsumerProtocolMemberAssignment(
                0,
                [(prefix + topic, sorted(assignment.active)) for topic in context.role.handlers]
                + [(prefix + context.changelog, sorted(assignment.active | assignment.standby))],
                encode_row(assignment),
            )
            for name, assignment in assignments.items()
        }

    def on_assignment(self, received: Any) -> None:
        self.assignment = Assignment.model_validate_json(received.user_data)


class Membership(AIOKafkaConsumerThread):
    """The public methods are for the main loop."""

    logger = FAUST_LOG

    def __init__(
        self, *args: Any, context: WorkerContext, assignor: Assignor, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self.assignor = assignor
        # When the request was sent by which the group last confirmed this worker's assignment.
        self.confirmed_at = -float("inf")
        self._context = context
        self._session = context.settings.session_timeout
        self._rebalance = max(self._session, 10)

    @property
    def in_touch(self) -> bool:
        """Whether the group can be taken not to have given our partitions away."""
        joining = (
            self._consumer and self._coordinator.coordinator_id is not None and not self._stable
        )
        patience = self._session + (self._rebalance if joining else 0)
        return time.monotonic() - self.confirmed_at < patience

    async def confirm(self) -> None:
        """Return once the group has confirmed this worker's assignment afresh."""
        asked = time.monotonic()
        while self.confirmed_at < asked:  # noqa: ASYNC110 (set by another thread)
            await asyncio.sleep(HEARTBEAT / 4)

    def rejoin(self) -> None:
        self.thread_loop.call_soon_threadsafe(self._coordinator.request_rejoin)

    async def poll(self) -> None:
        """Show that the main loop is alive, and raise what the group could not get past."""
        if self._consumer and self._consumer._coordinator:
            await self._in_thread(self._poll())

    async def store_offsets(self, offsets: Mapping[tuple[str, int], int]) -> bool:
        """Commit offsets for lag tools to read, if that can be done now. We never read them."""
        prefix = self._context.settings.topic_prefix
        named = {TopicPartition(prefix + topic, n): at for (topic, n), at in offsets.items()}
        try:
            async with asyncio.timeout(self._session):
                await self._in_thread(self._store(named))
        except clients.KAFKA_ERRORS as error:
            log.debug("Offsets were not stored: %r", error)
            return False
        return True

    async def leave(self) -> None:
        """Leave the group, unless membership is static."""
        if self._consumer and self._consumer._coordinator:
            await self._in_thread(self._coordinator.close())

    async def _in_thread(self, job: Coroutine[Any, Any, None]) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self.thread_loop))

    @property
    def _coordinator(self) -> Any:
        return self._ensure_consumer()._coordinator

    @property
    def _stable(self) -> bool:
        rejoining = self._coordinator._rejoin_needed_fut.done()
        return not (rejoining or self._ensure_consumer()._subscription.reassignment_in_progress)

    def _create_worker_consumer(self, transport: object) -> AIOKafkaConsumer:
        settings = self._context.settings
        heartbeat = LONE_HEARTBEAT if settings.single_process else HEARTBEAT
        return clients.new_consumer(
            settings,
            group_id=settings.topic_prefix + self._context.role.name,
            group_instance_id=settings.member_id,
            partition_assignment_strategy=[self.assignor],
            session_timeout_ms=round(self._session * 1000),
            heartbeat_interval_ms=round(min(heartbeat, self._session / 3) * 1000),
            rebalance_timeout_ms=round(self._rebalance * 1000),
            request_timeout_ms=round((self._rebalance + 5) * 1000),
            max_poll_interval_ms=STUCK_AFTER * 1000,
        )

    async def on_start(self) -> None:
        await super().on_start()
        self._ensure_consumer()._fetcher._fetch_task.cancel()
        beat = self._coordinator._do_heartbeat

        async def noted_beat() -> bool:
            sent = time.monotonic()
            answered = bool(await beat())
            if answered and self._stable:
                self.confirmed_at = sent
            return answered

        self._coordinator._do_heartbeat = noted_beat

    async def _keepalive2(self) -> None:
        """Wake the main loop each second, unless other roles keep it awake."""
        if not self._context.settings.single_process:
            await super()._keepalive2()

    async def on_partitions_assigned(self, assigned: Any, generation_id: int = 0) -> None:
        self.confirmed_at = time.monotonic()
        await super().on_partitions_assigned(assigned, generation_id)

    async def on_thread_stop(self) -> None:
        if self._consumer and self._consumer._fetcher:
            self._consumer._fetcher = None  # its task is already cancelled
        await super().on_thread_stop()

    async def _store(self, offsets: dict[TopicPartition, int]) -> None:
        if not self._stable:  # the broker's refusal would cost us our member id
            raise errors.RebalanceInProgressError
        await self._ensure_consumer().commit(offsets)

    async def _poll(self) -> None:
        with self._ensure_consumer()._subscription.fetch_context():
            pass
        group = self._coordinator.group_id
        try:
            self._coordinator.check_errors()
        except errors.GroupAuthorizationFailedError as error:
            raise ConfigurationError(
                f"This login may not join {group}: grant what `standpipe topics acls` lists."
            ) from error
        except errors.InvalidSessionTimeoutError as error:
            raise ConfigurationError(
                f"The broker does not allow --session-timeout {self._session:g}: keep it between "
                "its group.min.session.timeout.ms and group.max.session.timeout.ms."
            ) from error
        except errors.InconsistentGroupProtocolError as error:
            raise ConfigurationError(
                f"Another program uses the consumer group {group}: choose another --topic-prefix."
            ) from error
        except errors.KafkaError as error:
            if self._coordinator._coordination_task.done():
                raise
            log.debug("The group %s will be joined again: %r", group, error)
