"""Which handler takes each message and timer of the `repos` role."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

from streams.atproto.syntax import is_did
from streams.messages import (
    Configure,
    Correct,
    CountPending,
    Described,
    Discovered,
    Following,
    Handle,
    Head,
    HostBack,
    Identity,
    JobFailed,
    PassEnded,
    Resync,
    ResyncAll,
    Strict,
    Sweep,
    Track,
    Untrack,
    decode,
)
from streams.repos.handlers import commands, discovery
from streams.repos.handlers.accounts import on_head
from streams.repos.handlers.backfill import merge_parked, on_page, read_page
from streams.repos.handlers.failures import on_job_failed
from streams.repos.handlers.frames import on_frame
from streams.repos.handlers.identities import on_handle, on_identity
from streams.repos.handlers.repair import on_correct
from streams.repos.handlers.scans import (
    SCAN,
    ScanKind,
    on_scan,
    start_scan,
    start_sweep,
    start_upkeep,
)
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.follows import on_following
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import note_host_back
from streams.repos.model.repo import REPOS
from streams.repos.model.requests import Reason
from streams.repos.sync.live import drain
from streams.repos.sync.purge import purge_some
from streams.repos.tables.indexes import TOTALS
from streams.repos.tables.strictness import on_strict
from streams.runtime.api.config import config_of
from streams.runtime.api.role import Handler
from streams.runtime.api.step import Incoming, Step
from streams.runtime.api.timers import Timer
from streams.settings import Settings

SWEEP = Timer("sweep")
_COMMANDS = (
    Configure,
    Track,
    Untrack,
    Resync,
    ResyncAll,
    Correct,
    Sweep,
    HostBack,
    Strict,
    Following,
)


class AboutRepo(Protocol):
    @property
    def did(self) -> str: ...


A = TypeVar("A", bound=AboutRepo)


class Handlers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def by_topic(self) -> dict[str, Handler]:
        """Most urgent first: live changes before history, and known repos before new ones."""
        return {
            "repos-commands": self._on_command,
            "identities": self._on_identities,
            "frames": partial(on_frame, self._settings),
            "heads": lambda step, m: self._deliver(step, on_head, decode(m.value, Head)),
            "retries": lambda step, m: self._deliver(
                step, on_job_failed, decode(m.value, JobFailed)
            ),
            "signals": lambda step, m: self._deliver(
                step, discovery.on_described, decode(m.value, Described)
            ),
            "snapshots": lambda step, m: self._deliver(step, on_page, read_page(m.value)),
            "discovered": self._on_discovered,
        }

    def by_timer(self) -> dict[Timer, Callable[[Step, str], None]]:
        return {
            unit_of_work.WAKE: self._on_wake,
            SCAN: partial(on_scan, self._settings),
            SWEEP: self._on_sweep_due,
        }

    def on_open(self, step: Step) -> None:
        due = step.now + self._settings.sweep_interval
        SWEEP.set(step, "", min(SWEEP.due(step) or due, due))
        if TOTALS.all(step, "list "):
            start_upkeep(step)

    def on_failure(self, step: Step, subject: str) -> None:
        """A handler raised, so the repo may have missed something: fetch it again."""
        repo = REPOS.get(step, subject) if is_did(subject) else None
        if repo is None:
            return
        txn = unit_of_work.begin(step, self._settings, subject, repo)
        txn.cancel_job("a handler failed")
        repo.drain_later(None)  # a held frame may be the cause, and must not block the export
        if repo.tracked:
            txn.resync(Reason.FAULT)
        unit_of_work.WAKE.clear(step, subject)
        repo.wake_at(None)
        unit_of_work.finish(txn, not_before=step.now + self._settings.retry_urgent_delay)

    def _deliver(self, step: Step, handler: Callable[[RepoTxn, A], None], message: A) -> None:
        unit_of_work.edit_if_known(
            step, self._settings, message.did, lambda txn: handler(txn, message)
        )

    def _on_identities(self, step: Step, message: Incoming) -> None:
        match decode(message.value, Identity, Handle):
            case Identity() as answer:
                self._deliver(step, on_identity, answer)
            case Handle() as news:
                self._deliver(step, on_handle, news)

    def _on_discovered(self, step: Step, message: Incoming) -> None:
        if not message.value.startswith(b"{"):
            discovery.on_bare_did(self._settings, step, message)
            return
        match decode(message.value, Discovered, CountPending, PassEnded, Configure):
            case Discovered() as entry:
                discovery.on_discovered(self._settings, step, entry)
            case CountPending() as question:
                discovery.count_pending(step, question)
            case PassEnded(lister=lister, started=started):
                if not config_of(step).no_backfill:
                    start_scan(step, ScanKind.MISSED, lister, at=started)
            case Configure(config=config):
                commands.on_configure(self._settings, step, config)

    def _on_command(self, step: Step, message: Incoming) -> None:
        match decode(message.value, *_COMMANDS):
            case Track(did=did) | Untrack(did=did) | Resync(did=did) | Correct(did=did) if (
                not step.owns(message.topic, did)
            ):
                step.send(message.topic, did, message.value)
            case Configure(config=config):
                commands.on_configure(self._settings, step, config)
            case Track() as track:
                commands.on_track(self._settings, step, track)
            case Untrack() as untrack:
                commands.on_untrack(self._settings, step, untrack)
            case Resync() as resync:
                self._deliver(step, commands.on_resync, resync)
            case Correct() as correct:
                self._deliver(step, on_correct, correct)
            case ResyncAll(host=host):
                start_scan(step, ScanKind.RESYNC, host or "")
            case Sweep() as sweep:
                start_sweep(step, sweep)
            case Following() as answer:
                self._deliver(step, on_following, answer)
            case HostBack(host=host):
                note_host_back(step, host)
                start_scan(step, ScanKind.HOST_BACK, host)
            case Strict() as news:
                on_strict(step, news)

    def _on_wake(self, step: Step, did: str) -> None:
        def go_on(txn: RepoTxn) -> None:
            txn.repo.wake_at(None)
            if txn.repo.parked:
                merge_parked(txn)
            elif txn.repo.purging:
                purge_some(txn)
            if txn.repo.draining:
                drain(txn)

        unit_of_work.edit_if_known(step, self._settings, did, go_on)

    def _on_sweep_due(self, step: Step, _subject: str) -> None:
        start_upkeep(step)
        if not config_of(step).no_backfill:  # or else nothing is listed
            start_scan(step, ScanKind.STALE)
        SWEEP.set(step, "", step.now + self._settings.sweep_interval)
