"""What `standpipe topics rebuild` does: it makes lost topics again, and has them filled."""

import time

from streams.cli.connect.partition_copy import partition_copy
from streams.messages import Lookup, Sweep
from streams.repos.model.repo import REPOS
from streams.runtime.api.config import stored_config
from streams.runtime.cluster.control import Control
from streams.runtime.engine.losses import REBUILD
from streams.runtime.kafka import provision
from streams.runtime.kafka.partition_logs import PartitionLogs
from streams.runtime.kafka.topics import changelog_of
from streams.scope import Config
from streams.settings import Settings

_BATCH = 20_000


async def rebuild(settings: Settings) -> provision.Plan:
    made = await provision.apply(settings, rebuild=True)
    partitions = range(made.counts["events"])
    async with PartitionLogs(settings) as logs, Control(settings) as control:
        await control.mark("repos", REBUILD)
        known = Config()
        if not (await control.config()).version:
            async with partition_copy(logs, 0) as copy:
                await copy.catch_up_table()
                known = stored_config(copy.table)
        await control.resend_config(known)
        for role in ("hosts", "repos"):
            await control.broadcast(role, Sweep(reason="lost-writes", at=time.time()))
        if any(c.topic == settings.topic_prefix + changelog_of("identity") for c in made.changes):
            for number in partitions:
                await _watch_again(logs, control, number)
    return made


async def _watch_again(logs: PartitionLogs, control: Control, number: int) -> None:
    """Tell `identity` once more whose handles it is to keep up to date."""
    async with partition_copy(logs, number) as copy:
        await copy.catch_up_table()
        after = ""
        while page := REPOS.page(copy.table, after=after, limit=_BATCH):
            lookups = [Lookup(did=did, id=0, watch=True) for did, repo in page if repo.watched]
            if lookups:
                await control.produce(
                    "lookups", [(e.did.encode(), e.encode(), ()) for e in lookups]
                )
            after = page[-1][0]
