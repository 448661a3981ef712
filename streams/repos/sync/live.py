"""Signed frames, `#commit` and `#sync`: verify each, then apply it, hold it or repair the repo."""

from enum import StrEnum

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import CommitFrame, SyncFrame, decode_frame
from streams.atproto.repo.commits import Proof, SignedCommit, open_commit, open_sync, prove
from streams.atproto.syntax import is_far_future
from streams.messages import FRAME_FROM_PDS, FRAME_SOURCE, MAX_NAME
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import set_tracking
from streams.repos.model.position import Drain
from streams.repos.model.repo import Repo
from streams.repos.model.requests import Reason
from streams.repos.model.states import Trigger
from streams.repos.signatures.preview import is_signed
from streams.repos.sync.apply import apply_commit, wanted_changes
from streams.repos.tables import buffer
from streams.repos.tables.buffer import Arrival
from streams.repos.tables.strictness import is_strict, make_strict
from streams.runtime.api.dead_letters import BadMessage, dead_letter
from streams.runtime.api.step import Incoming

SignedFrame = CommitFrame | SyncFrame


class FrameOutcome(StrEnum):
    APPLIED = "applied"
    APPLIED_LENIENT = "applied-lenient"  # it may have left operations out
    SAME_ROOT = "same-root"
    DUPLICATE = "duplicate"
    SUPERSEDED = "superseded"  # by an export that was asked for after it came
    NO_SIGNAL = "no-signal"
    RESYNC = "resync"
    HEAD_CHECK = "head-check"
    FOREIGN = "foreign"  # from a PDS that is not the DID's
    FUTURE_REV = "future-rev"
    INVALID = "invalid"
    BAD_SIGNATURE = "bad-signature"
    UNPROVEN = "unproven"
    HELD_FOR_IDENTITY = "held-for-identity"
    HELD_FOR_EXPORT = "held-for-export"
    HELD_INACTIVE = "held-inactive"
    HELD_GAP = "held-gap"
    HELD_IN_LINE = "held-in-line"  # behind held frames that are being applied
    OVERFLOW = "overflow"


_WAITS_IN_LINE = (
    FrameOutcome.HELD_FOR_EXPORT,
    FrameOutcome.HELD_INACTIVE,
    FrameOutcome.HELD_GAP,
    FrameOutcome.HELD_IN_LINE,
)
_HELD = frozenset({FrameOutcome.HELD_FOR_IDENTITY, *_WAITS_IN_LINE})
_ADVANCES = frozenset({FrameOutcome.APPLIED, FrameOutcome.APPLIED_LENIENT, FrameOutcome.SAME_ROOT})


def speaking_pds(message: Incoming) -> str | None:
    """The PDS that sent a frame, or None if a relay did."""
    if FRAME_FROM_PDS not in message.headers:
        return None
    source = dict(message.headers).get(FRAME_SOURCE)
    if not source or not source.isascii() or len(source) > MAX_NAME:
        raise BadMessage(f"a frame from a PDS must have its origin in the {FRAME_SOURCE} header")
    return source.decode()


def on_signed(txn: RepoTxn, frame: SignedFrame, message: Incoming) -> None:
    repo = txn.repo
    arrival = Arrival(message, repo.serial)
    outcome = _if_old(txn, frame) or _judge(txn, frame, arrival)
    _count(txn, frame, outcome)
    if outcome in _HELD:
        _hold(txn, frame, arrival._replace(authentic=outcome in _WAITS_IN_LINE))
    elif repo.held and outcome in _ADVANCES:
        drain(txn)
    if repo.retry and outcome is not FrameOutcome.DUPLICATE:
        sign_of_life(txn)


def drain(txn: RepoTxn, extent: Drain = Drain.READY) -> None:
    """Judge the held frames again, in order of rev.

    When the step is full, the repo's wake timer goes on with them, and new frames wait behind.
    """
    step, repo = txn.step, txn.repo
    if repo.draining is Drain.ALL:
        extent = Drain.ALL
    repo.drain_later(None)
    for name in buffer.names(step, repo):
        if step.full:
            repo.drain_later(extent)
            return
        arrival = buffer.load(step, repo, name)
        frame = decode_frame(arrival.message.value)
        assert isinstance(frame, SignedFrame)
        outcome = _judge(txn, frame, arrival)
        if outcome not in _HELD:
            buffer.release(step, repo, name)
            _count(txn, frame, outcome)
        elif outcome in _WAITS_IN_LINE and extent is Drain.READY:
            return


def _if_old(txn: RepoTxn, frame: SignedFrame) -> FrameOutcome | None:
    repo = txn.repo
    if not isinstance(frame, CommitFrame) or frame.rev > repo.max_rev:
        return None
    if not repo.moved or frame.rev == repo.rev:
        return FrameOutcome.DUPLICATE
    if repo.live_only:
        return None
    txn.check()  # a replay, or the first commit at a PDS whose revs are lower: only that PDS knows
    return FrameOutcome.HEAD_CHECK


def _judge(txn: RepoTxn, frame: SignedFrame, arrival: Arrival) -> FrameOutcome:
    try:
        if isinstance(frame, CommitFrame):
            commit, blocks = open_commit(frame)
        else:
            commit, blocks = open_sync(frame), {}
    except Invalid as error:
        refuse(txn, error, arrival.message)
        return FrameOutcome.INVALID
    if is_far_future(commit.rev, txn.step.now):
        detail = f"the rev {commit.rev} is dated in the future"
        dead_letter(txn.step, frame.did, Fault.FUTURE_REV, detail, arrival.message)
        return FrameOutcome.FUTURE_REV
    if not arrival.authentic and (refusal := _authenticate(txn, commit, arrival)):
        return refusal
    if old := _if_old(txn, frame):
        return old
    if isinstance(frame, SyncFrame):
        make_strict(txn.step, txn.repo.pds)
        return _must_wait(txn, arrival) or _on_sync(txn, frame, commit, arrival)
    try:
        proof = prove(frame, commit, blocks)
    except Invalid as error:
        dead_letter(txn.step, frame.did, error.fault, str(error), arrival.message)
        _date_history(txn, frame, arrival)
        return _unproven(txn, commit, arrival)
    return _on_commit(txn, frame, commit, proof, arrival)


def refuse(txn: RepoTxn, error: Invalid, message: Incoming) -> None:
    """Dead-letter a frame. It may have been a real change, damaged: the PDS can tell."""
    dead_letter(txn.step, txn.repo.did, error.fault, str(error), message)
    txn.check()


def _authenticate(txn: RepoTxn, commit: SignedCommit, arrival: Arrival) -> FrameOutcome | None:
    """Check the signer and the source. What fails waits for one look-up begun after it came."""
    repo = txn.repo
    foreign = speaking_pds(arrival.message) not in (None, repo.pds)
    if repo.key and not foreign and is_signed(txn.step, commit, repo.key):
        return None
    if repo.fresh_lookup_id <= arrival.serial:
        sent = repo.lookup
        asked = sent is not None and sent.fresh and sent.id > arrival.serial
        if not (repo.unresolved or asked):
            repo.want_refresh()
        return FrameOutcome.HELD_FOR_IDENTITY
    if foreign:
        return FrameOutcome.FOREIGN
    error = Invalid(Fault.BAD_SIGNATURE, "the commit is not signed by the DID's current key")
    refuse(txn, error, arrival.message)
    return FrameOutcome.BAD_SIGNATURE


def _must_wait(txn: RepoTxn, arrival: Arrival) -> FrameOutcome | None:
    """Why the repo cannot take even a sound frame now."""
    repo = txn.repo
    if repo.inactive:
        if not (repo.job and repo.job.id > arrival.serial):
            txn.check()
        return FrameOutcome.HELD_INACTIVE
    if repo.awaits_export and (repo.exporting or not repo.live_only):
        return FrameOutcome.HELD_FOR_EXPORT
    return FrameOutcome.HELD_IN_LINE if repo.draining else None


def _unproven(txn: RepoTxn, commit: SignedCommit, arrival: Arrival) -> FrameOutcome:
    repo = txn.repo
    if repo.tracked and not repo.inactive and arrival.serial >= repo.export_id:
        txn.resync(Reason.UNPROVEN, target=commit.rev)
    else:
        txn.check()
    return FrameOutcome.UNPROVEN


def _on_commit(
    txn: RepoTxn, frame: CommitFrame, commit: SignedCommit, proof: Proof, arrival: Arrival
) -> FrameOutcome:
    repo = txn.repo
    if not repo.tracked and not _promote(txn, proof):
        return FrameOutcome.NO_SIGNAL
    _date_history(txn, frame, arrival)
    if proof.inverted:
        make_strict(txn.step, repo.pds)
    if wait := _must_wait(txn, arrival):
        return wait
    if arrival.serial < repo.export_id:
        txn.check()  # the export is later, yet lacks it: a backup was restored, or it was stale
        return FrameOutcome.SUPERSEDED
    lenient = frame.prev_data is None
    if frame.too_big or (lenient and is_strict(txn.step, repo.pds)):
        return _unproven(txn, commit, arrival)
    if repo.live_only:
        if commit.rev <= repo.rev and not repo.moved:
            return FrameOutcome.SUPERSEDED  # by part of an export, or by a range
    elif not (repo.unchained or _follows(repo, frame)):
        txn.resync(Reason.GAP, target=commit.rev)
        return FrameOutcome.HELD_GAP
    try:
        changes = wanted_changes(txn, proof, frame)
    except Invalid as error:
        dead_letter(txn.step, frame.did, error.fault, str(error), arrival.message)
        return _unproven(txn, commit, arrival)
    _reach(txn, commit)
    apply_commit(txn, proof, changes, arrival.message.time)
    if not (lenient or proof.inverted):
        repo.note_unproven()  # a relay can take `prev` away, to hide that it left an operation out
    return FrameOutcome.APPLIED if proof.inverted else FrameOutcome.APPLIED_LENIENT


def _date_history(txn: RepoTxn, frame: CommitFrame, arrival: Arrival) -> None:
    """Without backfill, history is what came before the first commit that we see."""
    if txn.repo.unchained:
        txn.repo.end_history(
            min(frame.since or "", frame.rev), arrival.message.time or txn.step.now
        )


def _follows(repo: Repo, frame: CommitFrame) -> bool:
    if frame.prev_data is None:
        return frame.since == repo.rev
    return cid_text(frame.prev_data) == repo.root


def _on_sync(
    txn: RepoTxn, frame: SyncFrame, commit: SignedCommit, arrival: Arrival
) -> FrameOutcome:
    """The PDS says that history broke, or that it did not."""
    repo = txn.repo
    newer = commit.rev > repo.max_rev
    if repo.unchained and newer and frame.rev == commit.rev:
        repo.end_history(commit.rev, txn.step.now)
        _reach(txn, commit)
        return FrameOutcome.APPLIED
    if cid_text(commit.root) == repo.root:
        if newer:
            _reach(txn, commit)  # a key rotation or a clean migration: nothing to fetch
        return FrameOutcome.SAME_ROOT
    if arrival.serial < repo.export_id and not newer:
        return FrameOutcome.SUPERSEDED
    if newer and frame.rev == commit.rev and arrival.serial >= repo.export_id:
        txn.resync(Reason.SYNC, target=commit.rev)
        return FrameOutcome.RESYNC
    txn.check()  # a replay, or a restored backup: only the PDS knows
    return FrameOutcome.HEAD_CHECK


def _reach(txn: RepoTxn, commit: SignedCommit) -> None:
    if txn.repo.unchained:
        txn.repo.await_chain(first=False)
        txn.repo.checked(txn.step.now)  # no sweep that was called for earlier concerns this chain
    txn.repo.restart_revs(commit.rev)
    txn.reach(commit.rev, cid_text(commit.cid), "" if txn.repo.live_only else cid_text(commit.root))


def _promote(txn: RepoTxn, proof: Proof) -> bool:
    """Track a candidate if this verified commit writes to a signal collection."""
    written = (change.path.partition("/")[0] for change in proof.changes if change.cid)
    signal = txn.scope.signal_in(written)
    if signal:
        txn.count_check("matched")
        txn.repo.match_signal(signal)
        set_tracking(txn, Trigger.WANTED, f"it wrote to {signal}")
    return bool(signal)


def _hold(txn: RepoTxn, frame: SignedFrame, arrival: Arrival) -> None:
    step, repo, settings = txn.step, txn.repo, txn.settings
    buffer.hold(step, repo, frame.rev, arrival)
    while repo.held > settings.max_held_frames or repo.held_bytes > settings.max_held_bytes:
        buffer.release(step, repo, buffer.names(step, repo, 1)[0])
        step.count(metrics.OUTCOMES, "any", FrameOutcome.OVERFLOW)
        txn.check()  # no later commit need show what that frame held


def _count(txn: RepoTxn, frame: SignedFrame, outcome: FrameOutcome) -> None:
    txn.step.count(
        metrics.OUTCOMES, "commit" if isinstance(frame, CommitFrame) else "sync", outcome
    )
