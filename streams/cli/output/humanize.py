"""Numbers and times, for people."""

import time
from datetime import UTC, datetime

_SPANS = ((86400, "d"), (3600, "h"), (60, "min"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """Such as `0.2 s`, `45 s` or `3 h`."""
    for length, unit in _SPANS:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def due(moment: float | None) -> str:
    """When something will happen; empty if it will not."""
    if moment is None:
        return ""
    left = moment - time.time()
    return f"in {span(left)}" if left > 0 else "now"


def ago(moment: float) -> str:
    return f"{span(max(0, time.time() - moment))} ago"


def clock(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
