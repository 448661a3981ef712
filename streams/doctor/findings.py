"""What a check has to say."""

from typing import Literal, NamedTuple

# Only a failure keeps Standpipe from working.
Severity = Literal["ok", "warning", "failure"]


class Diagnosis(NamedTuple):
    check: str
    severity: Severity
    message: str
    remedy: str = ""


def ok(check: str, message: str) -> Diagnosis:
    return Diagnosis(check, "ok", message)


def warning(check: str, message: str, remedy: str) -> Diagnosis:
    return Diagnosis(check, "warning", message, remedy)


def failure(check: str, message: str, remedy: str) -> Diagnosis:
    return Diagnosis(check, "failure", message, remedy)


def from_sentence(check: str, severity: Severity, sentence: object, remedy: str) -> Diagnosis:
    """Our errors and notes give their way out after a colon. `remedy` is for one that does not."""
    text, depth = str(sentence), 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth and text.startswith(": ", at) and not text.startswith("Kafka refused"):
            way_out = text[at + 2 :]
            return Diagnosis(check, severity, text[:at] + ".", way_out[:1].upper() + way_out[1:])
    return Diagnosis(check, severity, text, remedy)
