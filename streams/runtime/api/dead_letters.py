"""How a handler of any role refuses an input."""

from streams import metrics
from streams.messages import DeadLetter
from streams.runtime.api.step import Incoming, Step

# Any frame fits, and its base64 stays under the largest message that a topic takes.
MAX_PAYLOAD = 5_500_000
MAX_TEXT = 2048


class BadMessage(ValueError):
    """Raised by a message's handler to say that the fault lies in the input, not in the code.

    The handler is undone and the message is dead-lettered as `bad-message`. However many there
    are, they never stop a partition.
    """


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


def _plain(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()


def _size(message: Incoming) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in message.headers)
    return len(message.value) + len(message.key or b"") + headers
