"""Signed frames, `#commit` and `#sync`: verify each, then apply it, hold it or repair the repo."""

from enum import StrEnum

from streams import metrics
from streams.atproto.data.cid import cid_text
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import CommitFrame, SyncFrame, decode_frame
from streams.atproto.repo.commits import Proof, SignedCommit, open_commit, open_sync, prove
from streams.atproto.signatures import public_key
from streams.atproto.syntax import is_far_future
from streams.messages import FRAME_FROM_PDS, FRAME_SOURCE
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import set_standing
from streams.repos.model.repo import Reason, Repo
from streams.repos.model.states import Event
from streams.repos.sync.apply import apply_commit
from streams.repos.tables import buffer
from streams.repos.tables.buffer import Arrival
from streams.repos.tables.strictness import is_strict, make_strict
from streams.runtime.api.dead_letters import dead_letter
from streams.runtime.api.step import Incoming

SignedFrame = CommitFrame | SyncFrame


class Outcome(StrEnum):
    APPLIED = "applied"
    APPLIED_LENIENT = "applied-lenient"  # chained on `since`: it may have left operations out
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
    OVERFLOW = "overflow"


_WAITS_IN_LINE = (Outcome.HELD_FOR_EXPORT, Outcome.HELD_INACTIVE, Outcome.HELD_GAP)
_HELD = frozenset({Outcome.HELD_FOR_IDENTITY, *_WAITS_IN_LINE})
_ADVANCES = frozenset({Outcome.APPLIED, Outcome.APPLIED_LENIENT, Outcome.SAME_ROOT})


def speaking_pds(message: Incoming) -> str | None:
    """The PDS that sent a frame, or None if a relay did."""
    if FRAME_FROM_PDS not in message.headers:
        return None
    return dict(message.headers)[FRAME_SOURCE].decode()


def on_signed(visit: RepoTxn, frame: SignedFrame, message: Incoming) -> None:
    repo = visit.repo
    arrival = Arrival(message, repo.serial)
    outcome = Outcome.DUPLICATE if _is_old(visit, frame) else _judge(visit, frame, arrival)
    _count(visit, frame, outcome)
    if outcome in _HELD:
        _hold(visit, frame, arrival._replace(authentic=outcome in _WAITS_IN_LINE))
    elif repo.held and outcome in _ADVANCES:
        drain(visit)
    if repo.retry and outcome is not Outcome.DUPLICATE:
        sign_of_life(visit)


def drain(visit: RepoTxn, *, every: bool = False) -> None:
    """Judge the held frames again, in order of rev.

    It stops at the first that is sound but must wait, since later ones can do no better, unless
    `every` frame is to be judged: after a look-up, which may settle any signature.
    """
    step, repo = visit.step, visit.repo
    for name in buffer.names(step, repo):
        arrival = buffer.load(step, repo, name)
        frame = decode_frame(arrival.message.value)
        assert isinstance(frame, SignedFrame)
        outcome = _judge(visit, frame, arrival)
        if outcome not in _HELD:
            buffer.release(step, repo, name)
            _count(visit, frame, outcome)
        elif outcome in _WAITS_IN_LINE and not every:
            return


def _is_old(visit: RepoTxn, frame: SignedFrame) -> bool:
    return isinstance(frame, CommitFrame) and frame.rev <= visit.repo.high


def _judge(visit: RepoTxn, frame: SignedFrame, arrival: Arrival) -> Outcome:
    try:
        if isinstance(frame, CommitFrame):
            commit, blocks = open_commit(frame)
        else:
            commit, blocks = open_sync(frame), {}
    except Invalid as error:
        refuse(visit, error, arrival.message)
        return Outcome.INVALID
    if is_far_future(commit.rev, visit.step.now):
        detail = f"the rev {commit.rev} is dated in the future"
        dead_letter(visit.step, frame.did, Fault.FUTURE_REV, detail, arrival.message)
        return Outcome.FUTURE_REV
    if not arrival.authentic and (doubt := _authenticate(visit, commit, arrival)):
        return doubt
    if _is_old(visit, frame):
        return Outcome.DUPLICATE
    if isinstance(frame, SyncFrame):
        make_strict(visit.step, visit.repo.pds)
        return _must_wait(visit, arrival) or _on_sync(visit, frame, commit, arrival)
    try:
        proof = prove(frame, commit, blocks)
    except Invalid as error:
        dead_letter(visit.step, frame.did, error.fault, str(error), arrival.message)
        return _unproven(visit, commit, arrival)
    return _on_commit(visit, frame, commit, proof, arrival)


def refuse(visit: RepoTxn, error: Invalid, message: Incoming) -> None:
    """Dead-letter a frame. It may have been a real change, damaged: the PDS can tell."""
    dead_letter(visit.step, visit.repo.did, error.fault, str(error), message)
    visit.check()


def _authenticate(visit: RepoTxn, commit: SignedCommit, arrival: Arrival) -> Outcome | None:
    """Check the signer and the source. What fails waits for one look-up begun after it came."""
    repo = visit.repo
    foreign = speaking_pds(arrival.message) not in (None, repo.pds)
    if repo.key and not foreign and commit.signed_by(public_key(repo.key)):
        return None
    if repo.refreshed <= arrival.serial:
        sent = repo.lookup
        asked = sent is not None and sent.fresh and sent.id > arrival.serial
        if (repo.key or repo.tombstoned) and not asked:
            repo.refresh = True
        return Outcome.HELD_FOR_IDENTITY
    if foreign:
        return Outcome.FOREIGN
    error = Invalid(Fault.BAD_SIGNATURE, "the commit is not signed by the DID's current key")
    refuse(visit, error, arrival.message)
    return Outcome.BAD_SIGNATURE


def _must_wait(visit: RepoTxn, arrival: Arrival) -> Outcome | None:
    """Why the repo cannot take even a sound frame now."""
    repo = visit.repo
    if repo.inactive:
        if not (repo.job and repo.job.id > arrival.serial):
            visit.check()
        return Outcome.HELD_INACTIVE
    if repo.resync and not repo.resync.target:
        return Outcome.HELD_FOR_EXPORT
    return None


def _unproven(visit: RepoTxn, commit: SignedCommit, arrival: Arrival) -> Outcome:
    repo = visit.repo
    if repo.tracked and not repo.inactive and arrival.serial >= repo.exported:
        visit.resync(Reason.UNPROVEN, target=commit.rev)
    else:
        visit.check()
    return Outcome.UNPROVEN


def _on_commit(
    visit: RepoTxn, frame: CommitFrame, commit: SignedCommit, proof: Proof, arrival: Arrival
) -> Outcome:
    repo = visit.repo
    if not repo.tracked and not _promote(visit, proof):
        return Outcome.NO_SIGNAL
    if frame.prev_data is not None:
        make_strict(visit.step, repo.pds)
    if wait := _must_wait(visit, arrival):
        return wait
    if arrival.serial < repo.exported:
        visit.check()  # the export is later, yet lacks it: a backup was restored, or it was stale
        return Outcome.SUPERSEDED
    lenient = frame.prev_data is None
    if frame.too_big or (lenient and is_strict(visit.step, repo.pds)):
        return _unproven(visit, commit, arrival)
    if not _follows(repo, frame):
        visit.resync(Reason.GAP, target=commit.rev)
        return Outcome.HELD_GAP
    _reach(visit, commit)
    apply_commit(visit, proof, inverted=not lenient)
    return Outcome.APPLIED_LENIENT if lenient else Outcome.APPLIED


def _follows(repo: Repo, frame: CommitFrame) -> bool:
    if frame.prev_data is None:
        return frame.since == repo.rev
    return cid_text(frame.prev_data) == repo.root


def _on_sync(visit: RepoTxn, frame: SyncFrame, commit: SignedCommit, arrival: Arrival) -> Outcome:
    """The PDS says that history broke, or that it did not."""
    repo = visit.repo
    newer = commit.rev > repo.high
    if cid_text(commit.root) == repo.root:
        if newer:
            _reach(visit, commit)  # a key rotation or a clean migration: nothing to fetch
        return Outcome.SAME_ROOT
    if arrival.serial < repo.exported and not newer:
        return Outcome.SUPERSEDED
    if newer and frame.rev == commit.rev and arrival.serial >= repo.exported:
        visit.resync(Reason.SYNC, target=commit.rev)
        return Outcome.RESYNC
    visit.check()  # a replay, or a restored backup: only the PDS knows
    return Outcome.HEAD_CHECK


def _reach(visit: RepoTxn, commit: SignedCommit) -> None:
    visit.repo.high = commit.rev
    visit.reach(commit.rev, cid_text(commit.cid), cid_text(commit.root))


def _promote(visit: RepoTxn, proof: Proof) -> bool:
    """Track a candidate if this verified commit writes to a signal collection."""
    written = (change.path.partition("/")[0] for change in proof.changes if change.cid)
    signal = visit.scope.signal_in(written)
    if signal:
        visit.count_check("matched")
        visit.repo.signal = signal
        set_standing(visit, Event.WANTED, f"it wrote to {signal}")
    return bool(signal)


def _hold(visit: RepoTxn, frame: SignedFrame, arrival: Arrival) -> None:
    step, repo, settings = visit.step, visit.repo, visit.settings
    buffer.hold(step, repo, frame.rev, arrival)
    while repo.held > settings.max_held_frames or repo.held_bytes > settings.max_held_bytes:
        buffer.release(step, repo, buffer.names(step, repo, 1)[0])
        step.count(metrics.OUTCOMES, "any", Outcome.OVERFLOW)
        visit.check()  # no later commit need show what that frame held


def _count(visit: RepoTxn, frame: SignedFrame, outcome: Outcome) -> None:
    visit.step.count(
        metrics.OUTCOMES, "commit" if isinstance(frame, CommitFrame) else "sync", outcome
    )
