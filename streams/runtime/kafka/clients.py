"""The one place that makes Kafka clients, so that all share security, limits and patches.

Topic names here are whole, prefix included.
"""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn

import streams.runtime.kafka.patches  # noqa: F401
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, LoginRefused, TopicsUnfit
from streams.runtime.kafka.fencing import follow_fencing
from streams.runtime.kafka.fetched import Prefetched
from streams.runtime.kafka.fetched import Record as Record
from streams.runtime.kafka.login import security, tokens
from streams.runtime.kafka.topics import MAX_BATCH
from streams.settings import KafkaSettings, address

log = logging.getLogger(__name__)

KafkaError: type[Exception] = errors.KafkaError
# All that a call to Kafka may raise. `TimeoutError` is an `OSError`.
KAFKA_ERRORS: tuple[type[Exception], ...] = (errors.KafkaError, OSError, ConfigurationError)
REQUEST_TIMEOUT = 15
_STOP_TIMEOUT = 2


def is_retriable(error: Exception) -> bool:
    """Whether a request that failed so may succeed once a broker or a leader is back."""
    away = isinstance(error, OSError | errors.KafkaTimeoutError)
    return away or bool(getattr(error, "retriable", False))


def connection(settings: KafkaSettings) -> dict[str, Any]:
    """The options that every aiokafka client takes."""
    if not settings.broker:
        raise ConfigurationError("No broker is named: give --broker HOST:PORT.")
    return {
        "bootstrap_servers": settings.broker.split(","),
        "client_id": "standpipe",
        "request_timeout_ms": REQUEST_TIMEOUT * 1000,
        **security.options(settings),
    }


@asynccontextmanager
async def consumer(
    settings: KafkaSettings, *, headers: bool = True, **options: Any
) -> AsyncIterator[AIOKafkaConsumer]:
    """A started consumer of committed messages, which commits no offsets by itself.

    Without `headers`, only tombstones keep theirs, which saves a fifth of the cost of a record.
    """
    client = new_consumer(settings, **options)
    async with _started(settings, client.start, client.stop):
        client._fetcher._records = Prefetched(headers=headers)
        yield client


def new_consumer(settings: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    """`consumer`, for a caller that starts and stops it."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "retry_backoff_ms": 200,
    }
    client = AIOKafkaConsumer(**connection(settings) | defaults | options)
    follow_fencing(client._client)
    return client


@asynccontextmanager
async def producer(settings: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """A started, idempotent producer."""
    defaults = {
        "enable_idempotence": True,
        "compression_type": None if settings.compression == "none" else settings.compression,
        "max_request_size": MAX_BATCH,
        "max_batch_size": 1 << 20,
    }
    client = AIOKafkaProducer(**connection(settings) | defaults | options)
    follow_fencing(client.client)

    async def stop() -> None:
        try:
            await client.stop()
        finally:  # `stop` first waits for a sender that may never reach the broker
            if client._sender.sender_task:
                client._sender.sender_task.cancel()
            await client.client.close()

    async with _started(settings, client.start, stop):
        yield client


class _AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        """Ask a broker that is up. aiokafka picks one at random, and a dead one stays listed."""
        if node_id is None:
            for broker in self._client.cluster.brokers():
                if await self._client.ready(broker.nodeId):
                    node_id = broker.nodeId
                    break
        return await super()._send_request(request, node_id)


@asynccontextmanager
async def admin(settings: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    """A started admin client."""
    client = _AdminClient(**connection(settings))
    follow_fencing(client._client)
    async with _started(settings, client.start, client.close):
        yield client


@asynccontextmanager
async def _started(
    settings: KafkaSettings,
    start: Callable[[], Awaitable[None]],
    stop: Callable[[], Awaitable[None]],
) -> AsyncIterator[None]:
    try:
        try:
            await start()
        except (errors.KafkaError, OSError, EOFError) as error:
            raise await _diagnose(settings, error) from error
        yield
    finally:
        stopping = asyncio.ensure_future(stop())
        stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([stopping], timeout=_STOP_TIMEOUT)
        finally:
            stopping.cancel()


async def _diagnose(settings: KafkaSettings, error: Exception) -> ConfigurationError:
    """Connect once more to learn the cause, which aiokafka logs and does not raise."""
    first = (settings.broker or "").split(",")[0]
    where = f"the Kafka broker at {settings.broker}"
    try:
        opened = await create_conn(
            *address(first), request_timeout_ms=3000, **security.options(settings)
        )
    except tokens.NoLogin as cause:
        return cause.reason
    except ssl.SSLCertVerificationError as cause:
        return LoginRefused(
            f"Cannot trust {where} ({cause.verify_message}): check --broker-ca-file."
        )
    except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError):
        user = f" of {settings.sasl_username!r}" if settings.sasl_username else ""
        return LoginRefused(
            f"The Kafka broker at {settings.broker} refused the {settings.sasl_mechanism} login"
            f"{user}: check the --sasl settings."
        )
    except (errors.KafkaError, ssl.SSLError, ConnectionResetError, EOFError):
        pass
    except OSError as cause:
        why = "connection refused" if isinstance(cause, ConnectionRefusedError) else cause.strerror
        return BrokerUnreachable(f"Cannot reach {where} ({why or 'no answer'}): check --broker.")
    else:
        opened.close()
    if isinstance(error, errors.BrokerResponseError):
        return ConfigurationError(
            f"The Kafka broker at {settings.broker} answered {error.message}."
        )
    return BrokerUnreachable(
        f"Cannot talk to {where}, which hung up: check --broker, and whether it needs "
        "--broker-tls, a client certificate or a SASL login."
    )


async def partition_count(client: AIOKafkaConsumer | AIOKafkaProducer, topic: str) -> int:
    """How many partitions a topic has. Asking never creates it."""
    inner = client.client if isinstance(client, AIOKafkaProducer) else client._client
    partitions = (await inner.fetch_all_metadata()).partitions_for_topic(topic)
    if not partitions:
        raise TopicsUnfit(f"Topic {topic} does not exist: run `standpipe topics apply`.")
    return len(partitions)


async def committed_offsets(
    client: AIOKafkaConsumer, partitions: list[TopicPartition]
) -> dict[int, tuple[int, str]]:
    """The offset and its metadata, for those of a topic's partitions that the group committed."""
    found = await client._coordinator.fetch_committed_offsets(partitions)
    return {source.partition: committed for source, committed in found.items()}


class _Outages(logging.Handler):
    """Stands in for the libraries' line for each failed request."""

    QUIET = 60  # seconds without a failure after which the next is news again
    SIGNS = ("Unable connect", "Unable to update metadata", "Unable to request metadata")

    def __init__(self) -> None:
        super().__init__()
        self._last = -float("inf")

    def emit(self, record: logging.LogRecord) -> None:
        log.debug("%s: %s", record.name, record.getMessage(), exc_info=record.exc_info)
        # A broker that was never reached is reported by the exception that follows.
        if str(record.msg).startswith(self.SIGNS) and record.funcName != "bootstrap":
            if time.monotonic() - self._last > self.QUIET and not tokens.trouble():
                log.warning("A Kafka broker is away; trying again until it is back")
            self._last = time.monotonic()


def _is_news(record: logging.LogRecord) -> bool:
    """aiokafka leaves failures in tasks that nobody awaits, above all when closed in a request."""
    error, report = record.exc_info and record.exc_info[1], record.getMessage()
    theirs = "/aiokafka/" in report or "MessageAccumulator." in report
    if theirs or type(error).__module__.startswith("aiokafka"):
        log.debug("%s", report)
        return False
    return True


def quiet_logs() -> None:
    """Keep the libraries' logs for debugging, and say once that a broker is away."""
    logging.getLogger("asyncio").addFilter(_is_news)
    handler = _Outages()
    for name in ("aiokafka", "faust", "mode"):
        library = logging.getLogger(name)
        library.setLevel(logging.WARNING)
        library.handlers = [handler]
        library.propagate = False
