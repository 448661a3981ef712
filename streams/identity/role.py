"""The `identity` role, put together."""

from functools import partial

from streams.identity import queries
from streams.identity.did import lookups, plc_throttle
from streams.identity.did.plc_throttle import PlcThrottleUpdate
from streams.identity.handles import revalidation, watches
from streams.identity.handles.watches import HandleTaken
from streams.identity.tasks import HandleChecker, PlcFetcher, WebFetcher
from streams.messages import Configure, Forget, Lookup, decode
from streams.net.client import Client
from streams.runtime.api.config import adopt_config
from streams.runtime.api.role import Role
from streams.runtime.api.step import Incoming, Step
from streams.settings import Settings


def build(settings: Settings) -> Role:
    client = Client(settings)
    return Role(
        name="identity",
        handlers={
            "identity-commands": partial(_on_command, settings),
            "lookups": partial(_on_request, settings),
        },
        timers={
            revalidation.NEXT_BATCH: partial(watches.on_next_batch, settings),
            lookups.EXPIRY: lookups.on_expiry,
        },
        on_open=partial(_keep_passing, settings),
        on_failure=lambda step, _: _keep_passing(settings, step),
        tasks=[
            lambda owner: PlcFetcher(settings, client, owner).run(),
            lambda owner: WebFetcher(settings, client, owner).run(),
            lambda owner: HandleChecker(settings, client, owner).run(),
        ],
        lifespan=lambda: client,
        queries={
            "document": queries.document,
            "lookup": partial(queries.lookup, settings),
        },
        gauges=partial(queries.gauges, settings),
    )


def _keep_passing(settings: Settings, step: Step) -> None:
    latest = step.now + settings.handle_interval
    revalidation.NEXT_BATCH.set(step, "", min(revalidation.NEXT_BATCH.due(step) or latest, latest))


def _on_command(settings: Settings, step: Step, message: Incoming) -> None:
    match decode(message.value, Configure, PlcThrottleUpdate, HandleTaken):
        case Configure(config=config):
            adopt_config(step, config)
        case PlcThrottleUpdate() as news:
            plc_throttle.on_news(step, settings, news)
        case HandleTaken() as taken:
            watches.on_taken(step, settings, taken)


def _on_request(settings: Settings, step: Step, message: Incoming) -> None:
    match decode(message.value, Lookup, Forget):
        case Lookup() as lookup:
            lookups.on_lookup(step, settings, lookup)
        case Forget(did=did):
            lookups.on_forget(step, settings, did)
