"""The PLC directory's throttle, of which every partition keeps a copy.

Each partition uses its share of the limits, and tells the others of bans, recoveries and pauses.
The partition that began a ban probes it; the others do only if no news comes in time.
"""

import math

from pydantic import Field

from streams import metrics
from streams.identity.tables import PlcThrottleUpdate
from streams.net import throttle as rules
from streams.net.outcomes import Outcome
from streams.net.throttle import Throttle, Verdict
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step, Table
from streams.settings import Settings

PUBLIC_DIRECTORY = "https://plc.directory"
_PUBLIC_RATE = 50  # look-ups a second


class PlcThrottle(Row):
    throttle: Throttle = Field(default_factory=Throttle)
    answers: int = 0  # ever given to this partition
    banned_elsewhere: bool = False
    changed_at: float = 0  # when a ban last began or ended
    paused_since: float = 0  # of pauses with no answer between them


_DIRECTORIES = Rows("directory", PlcThrottle)


def directory_of(table: Table, settings: Settings) -> PlcThrottle:
    return _DIRECTORIES.get(table, settings.plc) or PlcThrottle()


def rate(settings: Settings) -> float:
    """Look-ups a second, for the whole cluster."""
    default = _PUBLIC_RATE if settings.plc == PUBLIC_DIRECTORY else math.inf
    return settings.host_rate.get(settings.plc, default)


def blocked_until(directory: PlcThrottle, settings: Settings) -> float:
    """Before this time nothing is sent, not even a probe."""
    throttle = directory.throttle
    probe_at = throttle.banned_until
    if probe_at and directory.banned_elsewhere:
        probe_at += rules.timeout(throttle, settings) + settings.request_timeout
    return max(probe_at, throttle.paused_until)


def observe(step: Step, settings: Settings, outcome: Outcome, started: float) -> None:
    """Let an outcome count for or against the directory."""
    directory = directory_of(step, settings)
    verdict = rules.observe(directory.throttle, outcome, settings, started=started, now=step.now)
    directory.answers += verdict in (Verdict.ANSWERED, Verdict.RECOVERED)
    if verdict is Verdict.PAUSED:
        directory.paused_since = directory.paused_since or step.now
    elif started >= directory.throttle.paused_until:
        directory.paused_since = 0
    _save(step, settings, directory, verdict)


def ban(step: Step, settings: Settings, cause: str, started: float) -> None:
    """Ban the directory, whose probe has failed, unless it was banned meanwhile."""
    directory = directory_of(step, settings)
    if started >= directory.throttle.banned_until:
        rules.ban(directory.throttle, cause, settings, step.now)
        _save(step, settings, directory, Verdict.BANNED)


def on_update(step: Step, settings: Settings, update: PlcThrottleUpdate) -> None:
    if update.partition == step.partition or update.host != settings.plc:
        return
    directory = directory_of(step, settings)
    ours, theirs = directory.throttle, update.throttle
    ours.paused_until = max(ours.paused_until, theirs.paused_until)
    if update.verdict is Verdict.PAUSED:
        directory.paused_since = directory.paused_since or update.at
    # Of two bans begun together the later stands, or that of the lower partition.
    is_later = (update.at, step.partition) > (directory.changed_at, update.partition)
    if update.verdict is Verdict.BANNED and is_later:
        ours.bans, ours.cause = theirs.bans, theirs.cause
        ours.banned_since, ours.banned_until = theirs.banned_since, theirs.banned_until
        directory.banned_elsewhere, directory.changed_at = True, update.at
    elif update.verdict is Verdict.RECOVERED and update.at >= directory.changed_at:
        rules.lift(ours)
        directory.banned_elsewhere, directory.changed_at = False, update.at
        directory.answers += 1
    _DIRECTORIES.put(step, settings.plc, directory)


def _save(step: Step, settings: Settings, directory: PlcThrottle, verdict: Verdict) -> None:
    throttle = directory.throttle
    if verdict in (Verdict.BANNED, Verdict.RECOVERED):
        directory.banned_elsewhere, directory.changed_at = False, step.now
    _DIRECTORIES.put(step, settings.plc, directory)
    if verdict is Verdict.BANNED:
        step.count(metrics.BANS, throttle.cause)
    elif verdict is Verdict.PAUSED:
        step.count(metrics.RATE_LIMITS, step.role)
    elif verdict is not Verdict.RECOVERED:
        return
    update = PlcThrottleUpdate(
        host=settings.plc,
        partition=step.partition,
        at=step.now,
        verdict=verdict,
        throttle=throttle,
    )
    step.broadcast("identity-commands", update.encode())
