"""Timers: rows keyed by due time, so finding the next one never scans."""

from itertools import takewhile
from typing import NamedTuple

from streams.runtime.api.rows import SEP, KeySet, Keyspace, stamp, unstamp
from streams.runtime.api.step import Step, Table

_BY_TIME = KeySet("timer")
_BY_SUBJECT = Keyspace("timer-of")


class Due(NamedTuple):
    time: float
    kind: str
    subject: str


class Timer:
    """One kind of timer, at most one for each subject. `Role.timers` names its handler.

    A timer is removed in the step that fires it, before its handler runs. It never fires early.
    One set for `step.now` fires in a later step, which is how long work goes on.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def due(self, table: Table, subject: str = "") -> float | None:
        value = table.get(_BY_SUBJECT.key(self._name(subject)))
        return None if value is None else unstamp(value[1:].decode())

    def set(self, step: Step, subject: str, due: float) -> None:
        """Fire at `due`, in place of any earlier setting."""
        when = stamp(due + 0.001)  # rounding must not make it early
        if self.due(step, subject) == unstamp(when):
            return
        self.clear(step, subject)
        name = self._name(subject)
        _BY_TIME.add(step, when + SEP + name)
        step.put(_BY_SUBJECT.key(name), b"\1" + when.encode())

    def clear(self, step: Step, subject: str = "") -> None:
        due = self.due(step, subject)
        if due is not None:
            _BY_TIME.delete(step, stamp(due) + SEP + self._name(subject))
            _BY_SUBJECT.delete(step, self._name(subject))

    def _name(self, subject: str) -> str:
        return self.kind + SEP + subject


def upcoming(table: Table, limit: int) -> list[Due]:
    """The earliest timers of all kinds."""
    parts = (name.split(SEP, 2) for name in _BY_TIME.names(table, limit=limit))
    return [Due(unstamp(when), kind, subject) for when, kind, subject in parts]


def due_by(table: Table, now: float, limit: int) -> list[Due]:
    """The earliest timers that are due at `now`."""
    found: list[Due] = []
    last = stamp(now - 0.0005)
    for name, _ in takewhile(lambda item: item[0][: len(last)] <= last, _BY_TIME.items(table)):
        when, kind, subject = name.split(SEP, 2)
        found.append(Due(unstamp(when), kind, subject))
        if len(found) == limit:
            break
    return found
