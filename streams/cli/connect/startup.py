"""What must happen once before workers start, for `apply` and `run` alike."""

import logging
from collections.abc import Mapping
from typing import get_args

from streams.cli.connect import kafka, narrowing
from streams.cli.output import sync_plan
from streams.cli.settings import handles, startup_diff
from streams.messages import Track
from streams.runtime.cluster import registry
from streams.runtime.cluster.control import ConfigUpdate, Control, Documents, config_in
from streams.runtime.errors import BrokerUnreachable
from streams.runtime.kafka import provision
from streams.runtime.kafka.reader import read_all
from streams.runtime.kafka.topics import declared
from streams.scope import Config
from streams.settings import Settings, StatefulRole

log = logging.getLogger(__name__)


async def apply_all(
    settings: Settings,
    named: Mapping[str, str],
    wait: float = 0,
    *,
    alone: bool = False,
    rollback: bool = False,
) -> Config:
    """Apply the topics, then the start-up settings with the accounts in `named`.

    With `alone`, the caller starts every worker itself, so none is of an older release. With
    `rollback`, a scope that would delete records is left out, whatever leave it once had.
    """
    if rollback:
        settings = settings.model_copy(update={"allow_narrowing": False})
    made = await kafka.patiently(lambda: provision.apply(settings), wait, BrokerUnreachable)
    if created := sum(change.action == "create" for change in made.changes):
        log.info("Created %d topics with the prefix %r", created, settings.topic_prefix)
    for change in made.changes:
        if change.action != "create":
            log.info("Topics: %s", change)
    for note in made.notes:
        log.warning("%s", note)

    changes: list[ConfigUpdate] = []

    def plan(documents: Documents) -> ConfigUpdate:
        changes.append(startup_diff.plan(documents, settings, dids, drop_unwanted))
        return changes[-1]

    async with Control(settings) as control:
        before = await control.documents()
        known = startup_diff.previous_accounts(before)
        drop_unwanted = alone or config_in(before).drop_unwanted or await _all_upgraded(settings)
        dids = await handles.dids_of(named, settings, known)
        try:
            config = await control.transact(plan)
        except startup_diff.Narrowing as refusal:
            log.info("The filter is narrower: looking in the topic for records that would go")
            if await narrowing.is_harmless(settings, refusal.old, refusal.new):
                settings = settings.model_copy(update={"allow_narrowing": True})
            elif rollback:
                log.warning(
                    "The rollback keeps the wider scope, since the earlier one would delete "
                    "records: to narrow it, apply that one again with --allow-narrowing."
                )
                settings = startup_diff.with_previous_scope(before, settings)
            else:
                raise
            config = await control.transact(plan)
    if warning := startup_diff.left_out(before, settings):
        log.warning("%s", warning)
    if commands := changes[-1].for_repos:
        added = sum(isinstance(command, Track) for _, command in commands)
        log.info("Repos named by hand: %d added, %d no longer named", added, len(commands) - added)
    log.info(
        "Configuration %d: mode %s%s, collections %s, sources %s",
        config.version,
        config.scope.mode,
        f" ({', '.join(config.scope.signals)})" if config.scope.signals else "",
        ", ".join(config.scope.collections) or "all",
        ", ".join(config.sources) or "none",
    )
    for sentence in sync_plan.sentences(config, settings.plc_export, settings.plc):
        log.info("%s", sentence)
    return config


async def with_few_partitions(settings: Settings) -> Settings:
    """One partition for each role that has no topics yet: in one process, more only cost more."""
    made = {c.topic for c in (await provision.plan(settings)).changes if c.action == "create"}
    kept = {t.role for n, t in declared().topics.items() if settings.topic_prefix + n not in made}
    few = {role: 1 for role in get_args(StatefulRole) if role not in kept}
    return settings.model_copy(update={"partitions": few | settings.partitions})


async def _all_upgraded(settings: Settings) -> bool:
    """Whether every worker that has announced itself can tell wanted frames from unwanted."""
    announced = registry.Registry()
    for record in await read_all(settings, registry.TOPIC, isolation_level="read_uncommitted"):
        announced.apply(record.key, record.value)
    older = sorted(f"{w.role}/{w.worker}" for w in announced.workers.values() if w.format < 2)
    if older:
        log.warning(
            "Unwanted frames still go to Kafka, since %s of an older release (%s): "
            "another `standpipe apply` after the upgrade keeps them out.",
            "a worker is" if len(older) == 1 else f"{len(older)} workers are",
            ", ".join(older[:3]),
        )
    return not older
