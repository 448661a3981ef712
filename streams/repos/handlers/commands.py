"""The `repos-commands` topic: the configuration, and orders from people and other roles."""

from itertools import islice

from streams.messages import Priority, Resync, Track, Untrack
from streams.repos.handlers.accounts import forget_content
from streams.repos.handlers.scans import ScanKind, restart_follows, start_scan
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.sweeps import by_directory
from streams.repos.lifecycle.tracking import reconsider, remember_scope
from streams.repos.model.repo import REPOS
from streams.repos.model.requests import Reason
from streams.repos.tables import conditions
from streams.repos.tables.collections import collections_under
from streams.repos.tables.seen import MAX_SEEN, forget_seen, note_seen, signal_prefixes
from streams.runtime.api.config import adopt_config
from streams.runtime.api.scans import SLICE
from streams.runtime.api.step import Step
from streams.scope import Config
from streams.settings import Settings


def on_configure(settings: Settings, step: Step, config: Config) -> None:
    old = adopt_config(step, config)
    if old is None:
        return
    before, now = old.scope, config.scope
    if set(old.sources) - set(config.sources) or by_directory(config) > by_directory(old):
        start_scan(step, ScanKind.UNLIST)
    if old.version and bool(old.jetstreams) != bool(config.jetstreams):
        start_scan(step, ScanKind.SWEEP_ALL)
    if config.follows_by_did != old.follows_by_did:
        restart_follows(step, config)
    if (old.discovery, before.signals) != (config.discovery, now.signals):
        forget_seen(step)
        for prefix in signal_prefixes(step):
            note_seen(step, islice(collections_under(step, prefix[:-1]), MAX_SEEN))
    if old.no_backfill != config.no_backfill:
        start_scan(step, ScanKind.RESCOPE)
    if before.version == now.version:
        return
    conditions.forget(step, set(before.where) - set(now.where))
    remember_scope(step, now)
    toggled = before.excludes ^ now.excludes
    wide = (before.mode, before.signals, before.filter) != (now.mode, now.signals, now.filter)
    if wide or len(toggled) > SLICE:
        start_scan(step, ScanKind.RESCOPE)
        return
    for did in sorted(toggled):
        if step.full:
            start_scan(step, ScanKind.RESCOPE)
            return
        unit_of_work.edit_if_known(step, settings, did, lambda _txn: None)


def on_track(settings: Settings, step: Step, order: Track) -> None:
    with unit_of_work.edit_repo(step, settings, order.did, REPOS.get(step, order.did)) as txn:
        repo = txn.repo
        repo.pin()
        repo.forget_failures()
        reconsider(txn)
        repo.hurry_resync()


def on_untrack(settings: Settings, step: Step, order: Untrack) -> None:
    repo = REPOS.get(step, order.did)
    if repo is None and not order.keep_out:
        return
    with unit_of_work.edit_repo(step, settings, order.did, repo) as txn:
        txn.repo.unpin(remove=order.keep_out)
        reconsider(txn)
        if order.purge and not txn.repo.tracked:
            forget_content(txn)


def on_resync(txn: RepoTxn, _order: Resync) -> None:
    repo = txn.repo
    repo.forget_failures()
    if repo.tracked:
        txn.resync(Reason.HAND)
    if repo.inactive or repo.candidate:
        txn.check(Priority.HAND)
