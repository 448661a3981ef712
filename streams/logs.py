"""Log lines, as text or JSON. Nothing that the network sends can forge one or drive a terminal."""

import asyncio
import json
import logging
import re
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streams.settings import Settings

# C0 and C1 controls, line and paragraph separators, what reorders text, and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
}
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

# The worker that the running task belongs to, where several share a process.
WORKER = ContextVar("worker", default="")


def printable(text: str) -> str:
    """`text` on one line, with each control character written as its escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_json(text: str) -> str:
    """One line of JSON, with the same value and no raw control character."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def rates(counts: Mapping[str, float], seconds: float) -> str:
    """What was done in some seconds, for a progress line."""
    return ", ".join(f"{name} {n:,.0f} ({n / seconds:.1f}/s)" for name, n in counts.items())


async def log_progress(log: logging.Logger, interval: float, line: Callable[[], str]) -> None:
    """Log what `line` says, if anything, once an interval."""
    while True:
        await asyncio.sleep(interval)
        if text := line():
            log.info("%s", text)


class LastingConditions:
    """Logs each condition when it begins, now and then with a count, and when it ends."""

    REMINDER = 600  # seconds

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._open: dict[str, tuple[float, float, int]] = {}  # since, last logged, times met

    def holds(self, name: str, sentence: str, now: float) -> None:
        since, logged, times = self._open.get(name, (now, now, 0))
        if not times:
            self._log.warning("%s", sentence)
        elif now - logged >= self.REMINDER:
            self._log.warning("%s (%d times in %.0f min)", sentence, times + 1, (now - since) / 60)
            logged = now
        self._open[name] = since, logged, times + 1

    def ended(self, name: str, sentence: str) -> None:
        if self._open.pop(name, None):
            self._log.info("%s", sentence)


def _level(record: logging.LogRecord) -> str:
    return next((name for name, level in _LEVELS.items() if record.levelno <= level), "error")


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class TextFormatter(logging.Formatter):
    """One line a record. Only a traceback takes more, and those are indented."""

    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        process = WORKER.get() or self._process
        lines = [f"{_time(record)} {_level(record):<5} {process:<10} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    """One object a record, with whatever was given as `extra`."""

    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record),
            "level": _level(record),
            "process": WORKER.get() or self._process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS:
                fields.setdefault(name, value)
        return printable_json(json.dumps(fields, default=str, ensure_ascii=False))


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up each time: a live display replaces it, to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def set_up(settings: "Settings", process: str) -> None:
    """Log to standard error as `process`. Libraries are heard from `warn` up."""
    handler = _StandardError()
    formatter = JsonFormatter if settings.log_format == "json" else TextFormatter
    handler.setFormatter(formatter(process))
    # aiokafka drops a connection whose opening is cancelled, as by a stop, and then complains.
    handler.addFilter(lambda record: not str(record.msg).startswith("Unclosed AIOKafkaConnection"))
    level = _LEVELS[settings.log_level]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("streams").setLevel(level)
    logging.captureWarnings(True)
