"""The `repos` role. It talks only to Kafka, so it has handlers and no tasks."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from streams.atproto import compiled
from streams.repos.audit import mend
from streams.repos.progress_log import reporting
from streams.repos.queries import QUERIES, gauges
from streams.repos.router import Handlers
from streams.repos.signatures.preview import preview_frames
from streams.repos.signatures.verifier import SignatureVerifier
from streams.runtime.api.role import Role
from streams.runtime.api.step import Table
from streams.settings import Settings
from streams.tasks import usable_cores
from streams.views.problems import Problems


def build(settings: Settings) -> Role:
    handlers = Handlers(settings)
    verifier = SignatureVerifier()

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        compiled.log_core()
        async with reporting(settings.progress_interval), verifier.serving():
            yield

    return Role(
        name="repos",
        handlers=handlers.by_topic(),
        previews={"frames": partial(preview_frames, verifier)} if usable_cores() > 1 else {},
        low_latency_topics=("repos-commands", "frames"),
        shares_transactions=True,
        timers=handlers.by_timer() | {mend.RECOUNT: mend.on_recount},
        on_failure=handlers.on_failure,
        on_open=handlers.on_open,
        lifespan=lifespan,
        queries=QUERIES | {"problems": _problems},
        gauges=gauges,
        own_topic=mend.events_topic(settings),
    )


def _problems(table: Table, params: Mapping[str, Any]) -> Problems:
    answers = [query(table, params) for query in (QUERIES.get("problems"), mend.problems) if query]
    return Problems(items=[p for each in answers if isinstance(each, Problems) for p in each.items])
