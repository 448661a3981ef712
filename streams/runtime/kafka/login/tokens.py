"""One current token for all of a process's connections, whichever thread or loop they are on."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NoReturn

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider

from streams.logs import LastingConditions
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, LoginRefused
from streams.runtime.kafka.login import issuers

log = logging.getLogger(__name__)

RETRY_DELAY = 1.0  # seconds for which a failure is the answer, without asking again
_BRIEF_WAIT = 1.0  # for a new token, while the old one would still do
_LONG_WAIT = 2 * issuers.TIMEOUT


class NoLogin(errors.KafkaConnectionError):  # type: ignore[misc]
    """To aiokafka, a connection that failed and may be tried again. `reason` is for the user."""

    def __init__(self, reason: ConfigurationError) -> None:
        super().__init__(str(reason))
        self.reason = reason


class TokenSupply(AbstractTokenProvider):  # type: ignore[misc]
    """Replaces a token once half its life is gone, and uses it to the end if that fails."""

    def __init__(
        self,
        issuer: issuers.Issuer,
        extensions: Mapping[str, str],
        clock: Callable[[], float] = time.time,  # goes on while a laptop sleeps, as expiry does
    ) -> None:
        self._issuer = issuer
        self._extensions = dict(extensions)
        self._clock = clock
        self._lock = threading.Lock()
        self._value = ""
        self._stale_at = self._expires_at = self._retry_at = 0.0
        self._asking: Future[str | ConfigurationError] | None = None
        self._failure: ConfigurationError | None = None  # the issuer's
        self._refusal: ConfigurationError | None = None  # a broker's
        self._has_worked = False
        self._conditions = LastingConditions(log)

    @property
    def trouble(self) -> ConfigurationError | None:
        """Why the latest attempt to get a token, or to use one, failed."""
        return self._failure or self._refusal

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        """Raises `NoLogin`."""
        with self._lock:
            now = self._clock()
            if now < self._stale_at:
                return self._value
            if not self._asking or (self._asking.done() and now >= self._retry_at):
                self._asking = Future()
                self._asking.set_running_or_notify_cancel()  # so that no waiter can cancel it
                threading.Thread(target=self._ask, args=[self._asking], daemon=True).start()
            asking = self._asking
        wait = _BRIEF_WAIT if now + _BRIEF_WAIT < self._expires_at else _LONG_WAIT
        try:
            outcome = await asyncio.wait_for(asyncio.wrap_future(asking), wait)
        except TimeoutError:
            outcome = BrokerUnreachable(
                f"No token for Kafka came in {wait:g} s: check the token server or AWS's STS."
            )
        if isinstance(outcome, str):
            return outcome
        if self._clock() < self._expires_at:
            return self._value
        raise NoLogin(outcome)

    def accepted(self) -> None:
        """A broker took the token."""
        with self._lock:
            self._has_worked, self._refusal = True, None
            self._conditions.ended("refusal", "The Kafka broker takes our token again")

    def refused(self, broker: str, why: str) -> NoReturn:
        """A broker did not. Another is asked for soon, in case this one was revoked."""
        refusal = LoginRefused(
            f"The Kafka broker at {broker} answered {why} to {self._issuer.refusal()}."
        )
        with self._lock:
            self._stale_at = min(self._stale_at, self._clock() + RETRY_DELAY)
            self._refusal = refusal
            self._report("refusal", refusal)
        raise NoLogin(refusal)

    def _ask(self, asking: Future[str | ConfigurationError]) -> None:
        asked_at = self._clock()
        try:
            token = self._issuer.issue()
        except Exception as error:
            failure = _as_sentence(error)
            with self._lock:
                self._failure, self._retry_at = failure, self._clock() + RETRY_DELAY
                self._report("failure", failure)
            asking.set_result(failure)
            return
        with self._lock:
            self._value, self._failure = token.value, None
            self._stale_at, self._expires_at = asked_at + token.life / 2, asked_at + token.life
            self._conditions.ended("failure", "There is a new token for Kafka again")
        asking.set_result(token.value)

    def _report(self, name: str, error: ConfigurationError) -> None:
        if self._has_worked:  # before that, whoever is starting a client gets the error itself
            self._conditions.holds(name, str(error), self._clock())


def _as_sentence(error: Exception) -> ConfigurationError:
    if isinstance(error, ConfigurationError):
        return error
    log.debug("Getting a token failed", exc_info=error)
    return LoginRefused(f"Cannot get a token for Kafka ({error!r}): check the --sasl settings.")


_SUPPLIES: dict[object, TokenSupply] = {}


def supply(issuer: issuers.Issuer, extensions: Mapping[str, str]) -> TokenSupply:
    """This process's supply for a login."""
    return _SUPPLIES.setdefault((issuer, *extensions.items()), TokenSupply(issuer, extensions))


def trouble() -> ConfigurationError | None:
    """What is wrong with any of this process's tokens, for the status."""
    return next(filter(None, (each.trouble for each in list(_SUPPLIES.values()))), None)
