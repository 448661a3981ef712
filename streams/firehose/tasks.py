"""The I/O of `firehose`: one task for each source, which dials it and hands over what comes."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, suppress

from streams.atproto.jetstream import Dictionary
from streams.firehose import batches, connections
from streams.firehose.batches import BatchReader, StreamHandlers
from streams.firehose.frames import on_frames, on_lull
from streams.firehose.jetstream import connections as jetstream
from streams.firehose.jetstream import subscriptions
from streams.firehose.jetstream.hints import on_events
from streams.firehose.sources import IDLE_STATES, SOURCES, Dial, Kind, all_sources, due_dial
from streams.net.client import NETWORK_ERRORS, Client
from streams.net.outcomes import Failure, Outcome, Reply
from streams.net.sockets import Socket, dial
from streams.net.urls import xrpc
from streams.runtime.api.config import stored_config
from streams.runtime.api.role import PartitionContext
from streams.settings import Settings

_GRANT_POLL = 1.0


async def follow_sources(settings: Settings, client: Client, context: PartitionContext) -> None:
    """Keep one follower running for each source that this partition dials."""
    dialler = _Dialler(settings, client, context)
    followers: dict[tuple[str, int], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            rows = all_sources(context.table)
            wanted = {(host, row.epoch) for host, row in rows if row.state not in IDLE_STATES}
            for gone in followers.keys() - wanted:
                followers.pop(gone).cancel()
            for new in wanted - followers.keys():
                followers[new] = group.create_task(dialler.follow(new[0]))
            await context.changed()


class _Dialler:
    def __init__(self, settings: Settings, client: Client, context: PartitionContext) -> None:
        self._settings = settings
        self._client = client
        self._context = context
        self._timeout = 2 * settings.request_timeout
        self._dictionaries: dict[str, Dictionary] = {}

    async def follow(self, host: str) -> None:
        context = self._context
        while True:
            now = time.time()
            if attempt := due_dial(context.table, host, now, self._client.grants):
                config = stored_config(context.table)
                self._client.trust((*config.sources, *config.jetstreams))
                await (self._jetstream if attempt.kind == "jetstream" else self._firehose)(attempt)
                continue
            source = SOURCES.get(context.table, host)
            wait = source.retry_at - now if source and source.retry_at > now else _GRANT_POLL
            await context.changed(min(wait, _GRANT_POLL))

    async def _firehose(self, attempt: Dial) -> None:
        settings, submit = self._settings, self._context.submit

        async def fail(outcome: Outcome) -> None:
            await submit(lambda step: connections.on_failed(step, settings, attempt, outcome))

        kind: Kind = attempt.kind
        if kind == "unknown":
            url = connections.describe_url(attempt.host)
            described = await self._client.follow(url, timeout=self._timeout)
            kind = connections.kind_of(described)
            if kind == "unknown" and isinstance(described, Reply) and described.status != 429:
                kind = await _kind_by_listing(self._client, attempt.host, self._timeout)
            if kind == "unknown":
                await fail(described)
                return
        async with self._dial(attempt.url) as socket:
            if isinstance(socket, Reply | Failure):
                await fail(socket)
                return
            await submit(lambda step: connections.on_connected(step, settings, attempt, kind))
            handlers = StreamHandlers(
                lambda step, frames: on_frames(step, settings, attempt, frames),
                lambda step: connections.on_quiet(step, settings, attempt),
                lambda step, ending: connections.on_closed(step, settings, attempt, ending),
                on_lull=lambda step: on_lull(step, attempt),
            )
            await BatchReader(socket, handlers).run(self._context)

    async def _jetstream(self, due: Dial) -> None:
        settings, submit = self._settings, self._context.submit
        # It is kept only while it opens streams: a server may retire it.
        dictionary = self._dictionaries.pop(due.host, None)
        if dictionary is None:
            url = subscriptions.dictionary_url(due.host)
            answer = await self._client.follow(url, timeout=self._timeout)
            if isinstance(answer, Failure) or answer.status == 429:
                await submit(lambda step: jetstream.on_failed(step, settings, due, answer))
                return
            dictionary = subscriptions.dictionary_in(answer)
        attempt = subscriptions.plan(self._context.table, due, dictionary)
        async with self._dial(attempt.url, deflate=attempt.dictionary is None) as socket:
            if isinstance(socket, Reply | Failure):
                await submit(lambda step: jetstream.on_failed(step, settings, attempt.dial, socket))
                return
            if dictionary:
                self._dictionaries[due.host] = dictionary
            if attempt.hello:
                with suppress(*NETWORK_ERRORS):  # the first read tells of a broken socket
                    await socket.send_str(attempt.hello)
            await submit(lambda step: jetstream.on_connected(step, settings, attempt))
            handlers = StreamHandlers(
                lambda step, messages: on_events(step, settings, attempt, messages),
                lambda step: jetstream.on_quiet(step, settings, attempt),
                lambda step, ending: jetstream.on_closed(step, settings, attempt, ending),
                attempt.dictionary.unpack if attempt.dictionary else None,
            )
            await BatchReader(socket, handlers).run(self._context)

    def _dial(
        self, url: str, *, deflate: bool = False
    ) -> AbstractAsyncContextManager[Socket | Outcome]:
        return dial(
            self._client,
            url,
            timeout=self._timeout,
            ping_interval=self._settings.ping_interval,
            limit=batches.MAX_MESSAGE_BYTES,
            deflate=deflate,
        )


async def _kind_by_listing(client: Client, host: str, timeout: float) -> Kind:
    """A second opinion, for a relay whose proxy answers routes that it lacks with an error."""
    listed = await client.get(xrpc(host, "com.atproto.sync.listHosts", limit=2), timeout=timeout)
    is_relay = isinstance(listed, Reply) and listed.ok and "hosts" in (listed.json() or {})
    return "relay" if is_relay else "unknown"
