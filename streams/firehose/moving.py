"""Where the rows and messages of `firehose` go when `standpipe move` changes a partition count.

Whom `repos` tracks is the same on every partition, so each new one goes on as partition 0 would.
"""

from dataclasses import replace

from streams.firehose import follows, sources
from streams.firehose.sources import SOURCES, Source
from streams.move import rules
from streams.move.rules import AS_FIRST, ON_FIRST, Aftermath, MoveRules
from streams.runtime.api.config import config_of
from streams.runtime.api.step import Step
from streams.runtime.api.sweeps import start_sweep


def _settle(step: Step, aftermath: Aftermath) -> None:
    jetstreams = config_of(step).jetstreams
    for host, _ in list(sources.all_sources(step)):
        if not (step.partition == 0 if jetstreams else step.owns("firehose-commands", host)):
            SOURCES.delete(step, host)

    if row := follows.FOLLOWS.get(step):
        # Unless all had been named, every frame is passed on until `repos` has named them again.
        row.sent = tuple(range(step.partitions["frames"])) if row.complete else ()
        follows.FOLLOWS.put(step, "", row)
        follows.ERASE.set(step, "", step.now)
    sources.RECONCILE.set(step, "", step.now)
    if aftermath.configs_differed and step.partition == 0:
        start_sweep(step, "wider-scope")  # a partition that was behind may have dropped too much


RULES = MoveRules(
    depends_on=("firehose", "repos"),
    rows={
        # Where a source belongs depends on the configuration, so `_settle` picks from them all.
        "source": replace(
            rules.greatest(Source, lambda source: source.epoch),
            sources=lambda resize, _new: range(resize.old),
        ),
        "announced-directory": rules.UNION,
        "follows": AS_FIRST,
        "followed": AS_FIRST,
        "jetstream-position": ON_FIRST,
        "no-source": ON_FIRST,
    },
    timers=dict.fromkeys(
        ("reconcile-sources", "erase-follows", "refilter-jetstream"), rules.EARLIEST
    ),
    messages={
        "configure": rules.first_only,
        "follow": rules.first_only,
        "follows-sent": rules.asked_again,
    },
    settle=_settle,
    config=AS_FIRST,
)
