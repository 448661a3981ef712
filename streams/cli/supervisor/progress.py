"""What `run` shows of its progress: a live panel on a terminal, and log lines elsewhere."""

import asyncio
import logging
import os
import sys
import time
from typing import TYPE_CHECKING, Self

from streams.cli.connect.api_client import ApiClient
from streams.cli.errors import CommandError
from streams.cli.output import summary
from streams.cli.settings.preflight import url_of
from streams.gateway.http.schemas import InstanceStatus
from streams.scope import Mode
from streams.settings import Settings

if TYPE_CHECKING:
    from streams.cli.output.panel import Panel

log = logging.getLogger(__name__)

LIVE_INTERVAL = 1.0  # seconds between updates of the panel
BUSY_INTERVAL = 3.0  # and between lines, while the backfill moves
IDLE_INTERVAL = 5.0  # between updates of the panel while nothing happens
SLOW_START = 30.0  # seconds after which to say what the start is waiting for


def on_a_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class Progress:
    """Use it as a context manager, which leaves the terminal as it was."""

    def __init__(self, settings: Settings) -> None:
        self.healthy = asyncio.Event()  # set once, when /health first answers 200
        self._began = time.monotonic()
        self._tenths: dict[str, int] = {}
        self._panel: Panel | None = None
        if on_a_terminal() and settings.log_format == "text":
            from streams.cli.output import panel

            self._panel = panel.Panel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._panel:
            self._panel.close()

    def stage(self, doing: str) -> None:
        if self._panel:
            self._panel.stage(doing)
        else:
            log.info("%s", doing)

    def download(self, what: str, done: int, total: int) -> None:
        """Report on the download of Java or Kafka. It may be called from any thread."""
        doing = f"Downloading {what}, once: {done / 1e6:.0f} of {total / 1e6:.0f} MB"
        if self._panel:
            self._panel.stage(doing if done < total else "Starting Kafka", done / total)
        elif (tenths := 10 * done // total) > self._tenths.get(what, -1):
            self._tenths[what] = tenths
            log.info("%s", doing)

    async def follow(self, settings: Settings) -> None:
        """Wait for health, then report for ever."""
        admin = ApiClient(url_of(settings.bind), settings, timeout=5)
        await self._await_health(admin)
        self.healthy.set()
        log.info(
            "Healthy after %.1f s: topic %sevents on %s, status page at %s",
            time.monotonic() - self._began,
            settings.topic_prefix,
            settings.broker,
            admin.url,
        )
        status = await _status(admin)
        if status and _has_nothing_to_do(status) and not (settings.did or settings.dids_file):
            log.info("Nothing is tracked yet: `standpipe add DID-or-handle` adds a repo")
        if self._panel:
            await self._keep_panel(self._panel, admin)
        else:
            await _log_lines(admin, settings.progress_interval)

    async def _await_health(self, admin: ApiClient) -> None:
        logged_at = time.monotonic()
        while True:
            try:
                await asyncio.to_thread(admin.get, "/health")
                return
            except CommandError as why:
                if time.monotonic() - logged_at > SLOW_START:
                    logged_at = time.monotonic()
                    log.warning("Still starting. %s", why.message)
            await asyncio.sleep(0.25)

    async def _keep_panel(self, panel: "Panel", admin: ApiClient) -> None:
        while True:
            if status := await _status(admin):
                panel.status(status, admin.url)
            else:
                panel.stage("Waiting for the gateway")
            await asyncio.sleep(IDLE_INTERVAL if _is_idle(status) else LIVE_INTERVAL)


async def _status(admin: ApiClient) -> InstanceStatus | None:
    try:
        return InstanceStatus.model_validate(await asyncio.to_thread(admin.get, "/admin/status"))
    except CommandError:
        return None


def _has_nothing_to_do(status: InstanceStatus) -> bool:
    manual = status.config is not None and status.config.mode is Mode.MANUAL
    return manual and status.repos is not None and not status.repos.tracked


def _is_idle(status: InstanceStatus | None) -> bool:
    return status is not None and not (_is_backfilling(status) or status.events_per_second)


def _is_backfilling(status: InstanceStatus) -> bool:
    return not status.backfill or bool(status.backfill.remaining or status.backfill.listing)


async def _log_lines(admin: ApiClient, interval: float) -> None:
    """Log a line whenever the backfill has moved, and at least once an `interval`."""
    logged_at, done = time.monotonic(), 0
    pause, status = min(BUSY_INTERVAL, interval), None
    while True:
        await asyncio.sleep(
            min(pause, logged_at + interval - time.monotonic()) if status else pause
        )
        if not (status := await _status(admin)):
            continue
        done_now = status.backfill.done if status.backfill else done
        # A status asks every partition, which would be much of an idle instance's work.
        pause = BUSY_INTERVAL if done_now != done or _is_backfilling(status) else pause * 2
        pause = min(pause, interval)
        if done_now != done or time.monotonic() - logged_at >= interval:
            logged_at, done = time.monotonic(), done_now
            log.info("Progress: %s", summary.line(status))
