"""Where the rows and messages of `identity` go when `standpipe move` changes its count."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from streams.identity.did.plc_copy import PlcOperations
from streams.identity.did.plc_throttle import PlcThrottle
from streams.identity.handles.operators import OperatorThrottle
from streams.identity.handles.revalidation import Pass
from streams.identity.tables import CopyState, PlcThrottleUpdate
from streams.messages import decode
from streams.move import rules
from streams.move.rules import BY_FIRST_PART, BY_LAST_PART, Aftermath, MoveRules, Resize
from streams.runtime.api.step import Step

_QUEUES = ("want", "check", "held-check")
_NO_PARTITION = -1


def _one_throttle(directories: list[PlcThrottle]) -> PlcThrottle:
    latest = max(directories, key=lambda each: (each.changed_at, not each.banned_elsewhere))
    latest.throttle.paused_until = max(each.throttle.paused_until for each in directories)
    latest.answers = max(each.answers for each in directories)
    return latest


def _throttle_update(
    resize: Resize, old: int, key: bytes | None, value: bytes
) -> Iterable[tuple[int, bytes]]:
    """A partition ignores its own news, and none of the new ones has sent this."""
    update = decode(value, PlcThrottleUpdate).model_copy(update={"partition": _NO_PARTITION})
    return rules.broadcast(resize, old, key, update.encode())


def _operations(
    resize: Resize, old: int, key: bytes | None, value: bytes
) -> Iterable[tuple[int, bytes]]:
    """Share them out anew. Only the next read of the export can say that a partition has all."""
    message = decode(value, PlcOperations)
    if not (message.operations or message.current_at):  # the copy starts over
        return rules.broadcast(resize, old, key, value)
    shares = defaultdict(list)
    for did, row in message.operations:
        shares[resize.owner(did.encode())].append((did, row))
    return [
        (new, PlcOperations(host=message.host, operations=share).encode())
        for new, share in shares.items()
    ]


def _settle(step: Step, _aftermath: Aftermath) -> None:
    for queue in _QUEUES:
        rules.recount_queue(step, queue)


RULES = MoveRules(
    depends_on=("identity",),
    rows={
        **{
            k: rule
            for queue in _QUEUES
            for k, rule in rules.queue_rules(queue, BY_LAST_PART).items()
        },
        "known": BY_FIRST_PART,
        "watch": BY_FIRST_PART,
        "plc": BY_FIRST_PART,
        "holder": BY_LAST_PART,
        "plc-cursor": rules.ON_FIRST,
        "plc-copy": replace(rules.greatest(CopyState, lambda row: -row.current_at), unanimous=True),
        "tickets": rules.HIGHEST,
        "directory": rules.combined(PlcThrottle, _one_throttle),
        "resolver": rules.greatest(OperatorThrottle, lambda row: row.paused_until),
        # A batch that no DID is in, so that those of the old ones are stragglers.
        "pass": rules.combined(Pass, lambda rows: Pass(batch=max(row.batch for row in rows) + 1)),
    },
    timers={"expiry": BY_FIRST_PART, "handle-batch": rules.EARLIEST},
    messages={
        "lookup": rules.keyed,
        "forget": rules.keyed,
        "configure": rules.broadcast,
        "handle-taken": rules.broadcast,
        "directory": _throttle_update,
        "plc-operations": _operations,
    },
    settle=_settle,
)
