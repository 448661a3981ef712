"""What any role may have to do from a handler: refuse an input, or call for a sweep."""

import logging

from streams import metrics
from streams.messages import DeadLetter, Sweep
from streams.runtime.api.step import Incoming, Step

log = logging.getLogger(__name__)

# Any frame fits, and its base64 stays under the largest message that a topic takes.
MAX_PAYLOAD = 5_500_000
MAX_TEXT = 2048


def dead_letter(
    step: Step, subject: str, reason: str, detail: str, refused: Incoming | None = None
) -> None:
    """Record that something was refused. `reason` is a metric label: one of a fixed few."""
    letter = DeadLetter(
        role=step.role,
        reason=reason,
        detail=_plain(detail),
        subject=_plain(subject),
        at=step.now,
    )
    if refused is not None and _size(refused) <= MAX_PAYLOAD:
        letter.topic, letter.key, letter.payload = refused.topic, refused.key, refused.value
        letter.headers = [(name, value or b"") for name, value in refused.headers]
    step.send("dead-letters", letter.subject, letter.encode())
    step.count(metrics.DEAD_LETTERS, step.role, reason)


def start_sweep(step: Step, reason: str) -> None:
    """Have every tracked repo compared with its host, because frames may have been missed."""
    order = Sweep(reason=reason, at=step.now).encode()
    step.broadcast("hosts-commands", order)
    step.broadcast("repos-commands", order)
    step.count(metrics.SWEEPS, reason)
    step.after_commit(lambda: log.info("Starting a sweep: %s", reason))


def _plain(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()


def _size(message: Incoming) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in message.headers)
    return len(message.value) + len(message.key or b"") + headers
