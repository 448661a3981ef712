"""The `firehose` role, put together."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from streams import metrics
from streams.firehose import follows, sources
from streams.firehose.commands import on_command
from streams.firehose.connections import replay_window
from streams.firehose.jetstream import position
from streams.firehose.problems import problems_of
from streams.firehose.tasks import follow_sources
from streams.net.client import Client
from streams.runtime.api.config import stored_config
from streams.runtime.api.role import GaugeSample, Role
from streams.runtime.api.step import Table
from streams.scope import Activity
from streams.settings import Settings
from streams.views.firehose import Sources, SourceState, SourceView
from streams.views.problems import Problems


def build(settings: Settings) -> Role:
    client = Client(settings)
    return Role(
        name="firehose",
        handlers={"firehose-commands": on_command},
        timers={
            sources.RECONCILE: sources.reconcile,
            follows.ERASE: follows.erase,
            position.REFILTER: position.refilter,
        },
        repeatable_topic="frames",
        on_open=sources.on_open,
        tasks=[partial(follow_sources, settings, client)],
        lifespan=lambda: client,
        queries={"sources": _sources, "problems": partial(_problems, client)},
        gauges=partial(_gauges, settings),
    )


def _problems(client: Client, table: Table, _: Mapping[str, Any]) -> Problems:
    return Problems(items=[*client.proxies.problems(), *problems_of(table, time.time())])


def _sources(table: Table, _: Mapping[str, Any]) -> Sources:
    now = time.time()
    waiting = (SourceState.WAITING, SourceState.REFUSED)
    views = [
        SourceView(
            source=host,
            kind=source.kind,
            state=source.state,
            dialled=source.announced
            if source.state in sources.IDLE_STATES
            else source.state is not SourceState.NEW,
            cursor=source.cursor,
            lag_seconds=None if source.state in sources.IDLE_STATES else source.behind(now),
            last_error=source.error,
            next_attempt=source.retry_at if source.state in waiting else None,
        )
        for host, source in sources.all_sources(table)
    ]
    return Sources(items=views, config_version=stored_config(table).version)


def _gauges(settings: Settings, table: Table, now: float) -> Iterator[GaugeSample]:
    paused = Activity.FIREHOSE in stored_config(table).paused
    yield GaugeSample(metrics.PAUSED, paused, (Activity.FIREHOSE,))
    for host, source in sources.all_sources(table):
        if source.state in sources.IDLE_STATES:
            continue
        yield GaugeSample(metrics.SOURCE_CONNECTED, source.state is SourceState.CONNECTED, (host,))
        if (behind := source.behind(now)) is not None:
            left = max(0, replay_window(source, settings) - behind)
            yield GaugeSample(metrics.SOURCE_LAG, behind, (host,))
            yield GaugeSample(metrics.SOURCE_WINDOW, left, (host,))
