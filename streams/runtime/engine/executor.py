"""Runs a role's handlers for one step. It does no I/O."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from traceback import walk_tb
from typing import Any

from streams import metrics
from streams.messages import Page, decode
from streams.runtime.api.dead_letters import BadMessage, dead_letter
from streams.runtime.api.role import Role
from streams.runtime.api.step import MAX_MESSAGE, Incoming, Savepoint, Step, Table
from streams.runtime.api.timers import Due, Timer, due_by
from streams.runtime.engine.error_limit import ErrorLimit
from streams.runtime.errors import StorageError

log = logging.getLogger(__name__)

# Messages that write nothing never fill a step, yet it must end.
MAX_INPUTS = 2000
# A source of work that was passed over this many steps in a row goes first.
PATIENCE = 3
# A preview comes every `_PREVIEW_EVERY` messages, and reaches twice as far. It leaves out the
# nearest, for which it would be too late.
_PREVIEW_EVERY, _PREVIEW_FROM = 128, 8
FIRST_TIMER_DELAY = 5.0
MAX_TIMER_DELAY = 3600.0

# Topics have no spaces, so these cannot be mistaken for one.
_TIMERS, _WORK = "due timers", "submitted work"
_DECODERS = (decode.__code__, Page.decode.__code__)


@dataclass(slots=True)
class Submission:
    """Work from a background task, and what came of it."""

    work: Callable[[Step], Any]
    result: Any = None
    error: Exception | None = None
    committed: asyncio.Event = field(default_factory=asyncio.Event)

    def outcome(self) -> Any:
        """What the work returned or raised."""
        if self.error:
            raise self.error
        return self.result


class Executor:
    """Fills the steps of one partition, from the time a worker takes it until it lets go.

    `failed` is told of each exception that a handler raises. No call of `run` takes on more work
    after `seconds`.
    """

    def __init__(
        self,
        role: Role,
        partition: int,
        partitions: Mapping[str, int],
        timer_batch: int,
        failed: Callable[[Exception], None] | None = None,
        seconds: float = math.inf,
    ) -> None:
        self._seconds = seconds
        self._until = math.inf
        self._role = role
        self._partition = partition
        self._partitions = partitions
        self._timer_batch = timer_batch
        self._failed = failed
        self._limit = ErrorLimit()
        self._memo: dict[str, Any] = {}
        self._timers = {timer.kind: handler for timer, handler in role.timers.items()}
        self._passed_over = dict.fromkeys((_TIMERS, _WORK, *role.handlers), 0)
        self._previewed = dict.fromkeys(role.previews, 0)  # how many of those still queued
        # For each timer that raised: the last delay, and when it may fire again.
        self._resting: dict[tuple[str, str], tuple[float, float]] = {}

    def begin(self, table: Table, now: float, watermarks: Mapping[str, float]) -> Step:
        return Step(
            table,
            role=self._role.name,
            partition=self._partition,
            partitions=self._partitions,
            now=now,
            watermarks=watermarks,
            memo=self._memo,
        )

    def run(
        self,
        step: Step,
        work: deque[Submission],
        inputs: Mapping[str, deque[Incoming]],
        *,
        timers: bool = True,
    ) -> None:
        """Fill `step`, taking from the left of `work` and `inputs` whatever it gets through.

        After `TooManyErrors` the step must be dropped, so that what it took is read again.
        """
        due = due_by(step, step.now, self._timer_batch) if timers else []
        waiting = {_TIMERS: due, _WORK: work, **inputs}
        passed = self._passed_over
        room = MAX_INPUTS
        self._until = time.monotonic() + self._seconds
        for source in sorted(passed, key=lambda name: -passed[name] * (passed[name] >= PATIENCE)):
            if not waiting.get(source):
                continue
            if not room or self._spent(step):
                passed[source] += 1
                continue
            passed[source] = 0
            if source == _TIMERS:
                self._fire_all(step, due)
            elif source == _WORK:
                while work and not self._spent(step):
                    self._perform(step, work.popleft())
            else:
                room -= self._handle(step, source, inputs[source], room)
        self._limit.check(step.now)

    def _spent(self, step: Step) -> bool:
        return step.full or time.monotonic() > self._until

    def _perform(self, step: Step, submission: Submission) -> None:
        savepoint = step.savepoint()
        try:
            submission.result = submission.work(step)
            _check_sizes(step, savepoint)
        except StorageError:
            raise
        except Exception as error:
            step.rollback(savepoint)
            submission.error = error
        step.after_commit(submission.committed.set)

    def _handle(self, step: Step, topic: str, messages: deque[Incoming], room: int) -> int:
        handler, what = self._role.handlers[topic], f"a message of {topic}"
        taken, previewed = 0, topic in self._previewed
        while messages and taken < room and not self._spent(step):
            if previewed:
                self._preview(step, topic, messages)
            message = messages.popleft()
            taken += 1
            if not message.value:
                continue
            savepoint = step.savepoint()
            try:
                handler(step, message)
                if step.size != savepoint.size:
                    _check_sizes(step, savepoint)
                    self._limit.handled(what, message.key)
            except Exception as error:
                step.rollback(savepoint)
                subject = (message.key or b"").decode(errors="replace")
                self._refuse(step, what, subject, error, message)
        step.count(metrics.MESSAGES, topic, amount=taken)
        return taken

    def _preview(self, step: Step, topic: str, messages: deque[Incoming]) -> None:
        """Called before each message is taken."""
        shown = self._previewed[topic]
        if shown <= _PREVIEW_EVERY and len(messages) - shown >= _PREVIEW_EVERY // 2:
            start, shown = max(shown, _PREVIEW_FROM), min(len(messages), 2 * _PREVIEW_EVERY)
            self._role.previews[topic](step, islice(messages, start, shown))
        self._previewed[topic] = max(shown - 1, 0)

    def _fire_all(self, step: Step, timers: list[Due]) -> None:
        for due in timers:
            if self._spent(step):
                return
            timer = Timer(due.kind)
            if timer.due(step, due.subject) == due.time:  # an earlier one may have moved it
                self._fire(step, timer, due.subject)

    def _fire(self, step: Step, timer: Timer, subject: str) -> None:
        name, what = (timer.kind, subject), f"the {timer.kind} timer"
        delay, rest_until = self._resting.get(name, (0.0, 0.0))
        if step.now < rest_until:
            timer.set(step, subject, rest_until)
            return
        timer.clear(step, subject)
        if timer.kind not in self._timers:
            dead_letter(step, subject, "unknown-timer", f"this release has no {timer.kind} timer")
            return
        savepoint = step.savepoint()
        try:
            self._timers[timer.kind](step, subject)
            _check_sizes(step, savepoint)
        except Exception as error:
            step.rollback(savepoint)
            self._refuse(step, what, subject, error)
            # Dropping the timer would end its work for good; firing it at once would spin.
            delay = min(max(delay * 2, FIRST_TIMER_DELAY), MAX_TIMER_DELAY)
            self._resting[name] = (delay, step.now + delay)
            timer.set(step, subject, max(step.now + delay, timer.due(step, subject) or 0))
        else:
            self._resting.pop(name, None)
            self._limit.handled(what, subject)

    def _refuse(
        self, step: Step, what: str, subject: str, error: Exception, message: Incoming | None = None
    ) -> None:
        if isinstance(error, StorageError):
            raise error
        if self._failed:
            self._failed(error)
        malformed = message is not None and _is_fault_of(message, error)
        if not malformed:
            self._limit.failed(what, message.key if message else subject, error, step.now)
        reason = "bad-message" if malformed else "handler-error"
        dead_letter(step, subject, reason, f"{type(error).__name__}: {error}", message)
        trace = None if malformed else error
        step.after_commit(
            partial(log.warning, "Dead-lettered %s for %.200r", what, subject, exc_info=trace)
        )
        savepoint = step.savepoint()
        try:
            self._role.on_failure(step, subject)
            _check_sizes(step, savepoint)
        except Exception as second:
            step.rollback(savepoint)
            step.after_commit(
                partial(log.error, "Could not recover %.200r", subject, exc_info=second)
            )


def _is_fault_of(message: Incoming, error: Exception) -> bool:
    """Whether the handler said so, or could not even decode the key or the value.

    The error's type would not tell: a row that this release cannot read raises the same.
    """
    if isinstance(error, UnicodeDecodeError) and error.object == message.key:
        return True
    frames = walk_tb(error.__traceback__)
    return isinstance(error, BadMessage) or any(frame.f_code in _DECODERS for frame, _ in frames)


def _check_sizes(step: Step, savepoint: Savepoint) -> None:
    """Refuse now what Kafka would refuse at the checkpoint, again and again."""
    if step.size - savepoint.size <= MAX_MESSAGE:
        return
    sent = ((output[2], output[3]) for output in step.outputs[savepoint.outputs :])
    for key, value in (*sent, *step.changes.items()):
        if (size := len(key or b"") + len(value or b"")) > MAX_MESSAGE:
            raise ValueError(f"a message or row of {size} bytes is over the limit of {MAX_MESSAGE}")
