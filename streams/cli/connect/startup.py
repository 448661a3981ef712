"""What must happen once before workers start, for `apply` and `run` alike."""

import logging
from collections.abc import Mapping

from streams.cli.connect import kafka
from streams.cli.settings import handles, startup_diff
from streams.messages import Track
from streams.runtime.cluster.control import ConfigUpdate, Control, Documents
from streams.runtime.errors import BrokerUnreachable
from streams.runtime.kafka import provision
from streams.scope import Config
from streams.settings import Settings

log = logging.getLogger(__name__)


async def apply_all(settings: Settings, named: Mapping[str, str], wait: float = 0) -> Config:
    """Apply the topics, then the start-up settings with the accounts in `named`."""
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
        changes.append(startup_diff.plan(documents, settings, dids))
        return changes[-1]

    async with Control(settings) as control:
        known = startup_diff.previous_accounts(await control.documents())
        dids = await handles.dids_of(named, settings, known)
        config = await control.transact(plan)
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
    return config
