"""The `repos` role. It talks only to Kafka, so it has handlers and no tasks."""

from streams.repos.progress_log import reporting
from streams.repos.queries import QUERIES, gauges
from streams.repos.router import Handlers
from streams.runtime.api.role import Role
from streams.settings import Settings


def build(settings: Settings) -> Role:
    handlers = Handlers(settings)
    return Role(
        name="repos",
        handlers=handlers.by_topic(),
        low_latency_topics=("repos-commands", "frames"),
        timers=handlers.by_timer(),
        on_failure=handlers.on_failure,
        on_open=handlers.on_open,
        lifespan=lambda: reporting(settings.progress_interval),
        queries=QUERIES,
        gauges=gauges,
    )
