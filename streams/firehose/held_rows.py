"""Rows whose small changes may wait in memory, so that they cost no transaction."""

from streams.runtime.api.rows import R, Rows
from streams.runtime.api.step import Step


class HeldRows(Rows[R]):
    """What is held can be lost at any time, and is not seen by tasks or queries."""

    def latest(self, step: Step, name: str = "") -> R | None:
        held: R | None = step.memo.get(self._slot(name))
        return held or self.get(step, name)

    def hold(self, step: Step, name: str, row: R) -> None:
        step.memo[self._slot(name)] = row

    def put(self, step: Step, name: str, row: R) -> None:
        step.memo.pop(self._slot(name), None)
        super().put(step, name, row)

    def delete(self, step: Step, name: str) -> None:
        step.memo.pop(self._slot(name), None)
        super().delete(step, name)

    def _slot(self, name: str) -> str:
        return self.key(name).decode()
