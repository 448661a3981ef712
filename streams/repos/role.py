"""The `repos` role. It talks only to Kafka, so it has handlers and no tasks."""

from collections.abc import Mapping
from typing import Any

from streams.repos.audit import mend
from streams.repos.progress_log import reporting
from streams.repos.queries import QUERIES, gauges
from streams.repos.router import Handlers
from streams.runtime.api.role import Role
from streams.runtime.api.step import Table
from streams.settings import Settings
from streams.views.problems import Problems


def build(settings: Settings) -> Role:
    handlers = Handlers(settings)
    return Role(
        name="repos",
        handlers=handlers.by_topic(),
        low_latency_topics=("repos-commands", "frames"),
        shares_transactions=True,
        timers=handlers.by_timer() | {mend.RECOUNT: mend.on_recount},
        on_failure=handlers.on_failure,
        on_open=handlers.on_open,
        lifespan=lambda: reporting(settings.progress_interval),
        queries=QUERIES | {"problems": _problems},
        gauges=gauges,
        own_topic=mend.events_topic(settings),
    )


def _problems(table: Table, params: Mapping[str, Any]) -> Problems:
    answers = [query(table, params) for query in (QUERIES.get("problems"), mend.problems) if query]
    return Problems(items=[p for each in answers if isinstance(each, Problems) for p in each.items])
