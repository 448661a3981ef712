"""How a handler of any role says that frames may have been missed."""

import logging

from streams import metrics
from streams.messages import Sweep
from streams.runtime.api.step import Step

log = logging.getLogger(__name__)


def start_sweep(step: Step, reason: str) -> None:
    """Have every tracked repo compared with its host, because frames may have been missed."""
    order = Sweep(reason=reason, at=step.now).encode()
    step.broadcast("hosts-commands", order)
    step.broadcast("repos-commands", order)
    step.count(metrics.SWEEPS, reason)
    step.after_commit(lambda: log.info("Starting a sweep: %s", reason))
