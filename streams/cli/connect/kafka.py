"""What the commands that talk to Kafka share: waiting for it, and its errors as sentences."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from streams.cli.errors import CommandError, UsageError
from streams.runtime.errors import BrokerUnreachable, ConfigurationError
from streams.runtime.kafka.clients import KafkaError, quiet_logs
from streams.runtime.kafka.patches import tune_producers
from streams.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")


def need_broker(settings: Settings, command: str) -> None:
    if not settings.broker:
        raise UsageError(
            f"`standpipe {command}` needs --broker HOST:PORT: only `standpipe run` starts its own."
        )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Set the Kafka client up for a process of ours, and turn what it raises into a sentence."""
    quiet_logs()
    tune_producers()
    try:
        yield
    except BrokerUnreachable as error:
        raise CommandError(str(error)) from error
    except ConfigurationError as error:
        raise UsageError(str(error)) from error
    except (KafkaError, TimeoutError) as error:
        raise CommandError(f"A request to Kafka failed ({error!r}): check the broker.") from error


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on a loop of its own."""
    with plain_errors():
        return asyncio.run(work)


async def patiently(
    attempt: Callable[[], Awaitable[T]], seconds: float, *passing: type[Exception]
) -> T:
    """Repeat `attempt` for up to `seconds`, while it raises one of `passing`."""
    deadline = time.monotonic() + seconds
    said = ""
    while True:
        try:
            return await attempt()
        except passing as error:
            if time.monotonic() >= deadline:
                raise
            if said != (said := str(error)):
                log.info("Waiting up to %g s: %s", seconds, said)
        await asyncio.sleep(0.5)
