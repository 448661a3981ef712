"""Applies the conditions of `--where` to records, and notes those that only ever fail."""

from collections.abc import Iterator
from hashlib import blake2b

from streams import metrics
from streams.runtime.api.config import stored_config
from streams.runtime.api.rows import Row, Rows
from streams.runtime.api.step import Step, Table
from streams.where import Failed, Where, value_of

# Failures without one success, after which the fault is taken to be the expression's.
SUSPICIOUS = 10
_PROVEN = "conditions-that-worked"


class Trial(Row):
    """How a condition has fared, up to the first record that it could be evaluated on."""

    worked: bool = False
    failures: int = 0
    since: float = 0
    uri: str = ""
    error: str = ""


TRIALS = Rows("where", Trial)


def meets(
    step: Step, conditions: tuple[Where, ...], did: str, path: str, record: bytes | None
) -> bool:
    """Whether a record's JSON meets them all. One that has none, or that fails one, does not."""
    worked: set[str] = step.memo.setdefault(_PROVEN, set())
    condition = conditions[0]
    try:
        value = value_of(record)
        for condition in conditions:
            holds = condition.holds(value)
            if (text := str(condition)) not in worked:
                worked.add(text)
                TRIALS.put(step, _name(text), Trial(worked=True))
            if not holds:
                step.count(metrics.WHERE, "false")
                return False
    except Failed as error:
        step.count(metrics.WHERE, "failed")
        if record is not None and str(condition) not in worked:
            _note_failure(step, str(condition), f"at://{did}/{path}", str(error))
        return False
    step.count(metrics.WHERE, "true")
    return True


def forget(step: Step, conditions: set[str]) -> None:
    for text in sorted(conditions):
        TRIALS.delete(step, _name(text))
    step.memo.pop(_PROVEN, None)


def always_failing(table: Table) -> Iterator[tuple[str, Trial]]:
    for text in stored_config(table).scope.where:
        if (trial := TRIALS.get(table, _name(text))) and trial.failures >= SUSPICIOUS:
            yield text, trial


def _note_failure(step: Step, text: str, uri: str, error: str) -> None:
    last = TRIALS.get(step, _name(text)) or Trial(since=step.now, uri=uri, error=error)
    if not last.worked:
        TRIALS.put(step, _name(text), last.model_copy(update={"failures": last.failures + 1}))


def _name(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()
