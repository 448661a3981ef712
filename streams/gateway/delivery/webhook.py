"""`--webhook-url`: one POST for each event, again and again until it is answered 2xx."""

import asyncio
import random

import aiohttp

from streams import __version__, metrics
from streams.gateway.delivery.dispatcher import Delivery
from streams.gateway.delivery.outbox import Envelope
from streams.gateway.http.auth import credentials, password_of
from streams.settings import Settings

_TIMEOUT = aiohttp.ClientTimeout(total=30)


def retry_delay(failures: int) -> float:
    """Tap's schedule: 1, 2, 4, 8, then 10 seconds, each with up to a second more."""
    return min(1 << min(failures - 1, 4), 10) + random.random()


class Webhook:
    """An event that waits for its next attempt takes up no request, so it delays only its DID."""

    def __init__(self, delivery: Delivery, settings: Settings, url: str) -> None:
        self._delivery = delivery
        self._url = url
        self._concurrency = settings.webhook_concurrency
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"tap/standpipe-{__version__}",
        }
        if (password := password_of(settings)) and "@" not in url.split("/")[2]:
            self._headers["Authorization"] = credentials(password)
        self._failures = 0  # in a row, over all events

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        with self._delivery.subscribe() as subscriber:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session,
                asyncio.TaskGroup() as senders,
            ):
                for _ in range(self._concurrency):
                    senders.create_task(self._keep_sending(session, subscriber))

    async def _keep_sending(self, session: aiohttp.ClientSession, subscriber: object) -> None:
        while True:
            [envelope] = await self._delivery.take(subscriber, 1, 1)
            if failure := await self._post(session, envelope):
                self._record_failure(failure)
                delay = retry_delay(envelope.sends)
                asyncio.get_running_loop().call_later(delay, self._delivery.resend, [envelope])
                if self._failures > self._concurrency:
                    await asyncio.sleep(1)  # it is down: do not throw the whole window at it
            else:
                self._failures = 0
                self._delivery.sending_problem = ""
                # If it is done, a rebalance has taken it, and its id may be in use again.
                if not envelope.done:
                    self._delivery.ack(envelope.id, subscriber)

    async def _post(self, session: aiohttp.ClientSession, envelope: Envelope) -> str:
        """Send an event. Returns what went wrong, or the empty string."""
        try:
            async with session.post(
                self._url, data=envelope.data, headers=self._headers, allow_redirects=False
            ) as response:
                await response.content.read(65536)  # a short body, read, frees the connection
                return "" if 200 <= response.status < 300 else f"it answered {response.status}"
        except TimeoutError:
            return f"it gave no answer in {_TIMEOUT.total:g} seconds"
        except (aiohttp.ClientError, ValueError) as error:
            return f"it cannot be reached ({type(error).__name__})"

    def _record_failure(self, failure: str) -> None:
        metrics.WEBHOOK_FAILURES.add()
        self._failures += 1
        # It never names the URL, which may hold a secret.
        self._delivery.sending_problem = f"The webhook is failing: {failure}."
