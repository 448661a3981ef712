"""The `identity` role, put together."""

import time
from functools import partial

from streams.atproto.syntax import is_did
from streams.identity import queries
from streams.identity.did import lookups, plc_copy, plc_throttle
from streams.identity.did.plc_copy import PlcOperations
from streams.identity.did.plc_export import ExportReader
from streams.identity.handles import operators, revalidation, watches
from streams.identity.handles.watches import HandleTaken
from streams.identity.problems import problems
from streams.identity.tables import PlcThrottleUpdate
from streams.identity.tasks import HandleChecker, PlcFetcher, WebFetcher
from streams.messages import Configure, Forget, Lookup, decode
from streams.net.client import Client
from streams.runtime.api.config import adopt_config
from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.role import Role
from streams.runtime.api.step import Incoming, Step
from streams.settings import Settings
from streams.views.problems import Problems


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
        on_open=partial(_schedule_revalidation, settings),
        on_failure=lambda step, _: _schedule_revalidation(settings, step),
        tasks=[
            lambda context: PlcFetcher(settings, client, context).run(),
            lambda context: WebFetcher(settings, client, context).run(),
            lambda context: HandleChecker(settings, client, context).run(),
            lambda context: ExportReader(settings, client, context).run(),
        ],
        lifespan=lambda: client,
        queries={
            "document": queries.document,
            "lookup": partial(queries.lookup, settings),
            "problems": lambda table, _: Problems(
                items=[*client.proxies.problems(), *problems(settings, table, time.time())]
            ),
        },
        gauges=partial(queries.gauges, settings),
    )


def _schedule_revalidation(settings: Settings, step: Step) -> None:
    latest = step.now + settings.handle_interval
    revalidation.NEXT_BATCH.set(step, "", min(revalidation.NEXT_BATCH.due(step) or latest, latest))


def _on_command(settings: Settings, step: Step, message: Incoming) -> None:
    match decode(message.value, Configure, PlcThrottleUpdate, HandleTaken):
        case Configure(config=config):
            adopt_config(step, config)
        case PlcThrottleUpdate() as update if update.host.startswith(operators.UPDATE_PREFIX):
            operators.on_update(step, update)
        case PlcThrottleUpdate() as update:
            plc_throttle.on_update(step, settings, update)
        case HandleTaken() as taken:
            watches.on_taken(step, settings, taken)


def _on_request(settings: Settings, step: Step, message: Incoming) -> None:
    match decode(message.value, Lookup, Forget, PlcOperations):
        case PlcOperations() as operations:
            plc_copy.on_operations(step, settings, operations)
        case Lookup() as lookup:
            lookups.on_lookup(step, settings, lookup)
        case Forget(did=did):
            if not is_did(did):
                raise BadMessage("its did is not a DID")
            lookups.on_forget(step, settings, did)
