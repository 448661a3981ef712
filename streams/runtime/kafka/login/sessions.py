"""Logging in again on an open connection (KIP-368), which aiokafka does not do.

A broker with `connections.max.reauth.ms`, as MSK has for IAM, says how long each login lasts, and
hangs up on the first request after that. The request would fail, and with it a commit or a call.
"""

import asyncio
import time
from collections.abc import Awaitable
from math import inf
from typing import Any

from aiokafka import conn, errors
from aiokafka.protocol.admin import SaslAuthenticateRequest, SaslHandShakeRequest

from streams.logs import printable
from streams.runtime.kafka.login.tokens import TokenSupply

_SHARE_USED = 0.8  # of a session, when it is renewed
_LEAST_GAP = 1.1  # Kafka takes at most one renewal a second


class _RenewingConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """A session that is near its end is renewed before the next request, and not while idle."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        provider = options.get("sasl_oauth_token_provider")
        self._supply = provider if isinstance(provider, TokenSupply) else None
        self._renew_at = inf
        self._turn = asyncio.Lock()
        self._renewal: asyncio.Task[None] | None = None
        self._waiting = 0

    def send(self, request: Any, expect_response: bool = True) -> Awaitable[Any]:
        if isinstance(request, SaslAuthenticateRequest):
            return self._authenticated(super().send(request))
        due = self._renewal or self._waiting or time.monotonic() >= self._renew_at
        if due and not isinstance(request, SaslHandShakeRequest):
            return self._send_renewed(request, expect_response)
        sent: Awaitable[Any] = super().send(request, expect_response)
        return sent

    async def _authenticated(self, sent: Awaitable[Any]) -> Any:
        began = time.monotonic()
        response = await sent
        if self._supply:
            # Kafka refuses a token by a challenge (RFC 7628), which aiokafka takes for a welcome.
            if response.error_code or response.sasl_auth_bytes:
                why = response.error_message or response.sasl_auth_bytes.decode(errors="replace")
                self._supply.refused(f"{self.host}:{self.port}", printable(why[:300]))
            self._supply.accepted()
        life = getattr(response, "session_lifetime_ms", 0) / 1000
        soonest = time.monotonic() + _LEAST_GAP
        self._renew_at = max(began + life * _SHARE_USED, soonest) if life else inf
        return response

    async def _send_renewed(self, request: Any, expect_response: bool) -> Any:
        self._waiting += 1
        try:
            async with self._turn:  # keeps the requests in their order
                if time.monotonic() >= self._renew_at and not self._renewal:
                    self._renewal = asyncio.create_task(self._renew())
                if self._renewal:  # a caller that gives up must not leave it half done
                    await asyncio.shield(self._renewal)
                sent = super().send(request, expect_response)
        finally:
            self._waiting -= 1
        return await sent

    async def _renew(self) -> None:
        try:
            await self._do_sasl_handshake()
        except (errors.KafkaError, OSError) as error:
            # The requests that wait then fail as on any lost connection, and are tried again.
            self.close(conn.CloseReason.CONNECTION_BROKEN, error)
        finally:
            self._renewal = None


def renew_them() -> None:
    """Have every connection that this process opens from now on renew its session."""
    conn.AIOKafkaConnection = _RenewingConnection
