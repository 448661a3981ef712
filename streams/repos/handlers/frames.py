"""The `frames` topic: drops what is not wanted before any verifying, and routes the rest."""

from streams import metrics
from streams.atproto.errors import Fault, Invalid
from streams.atproto.frames import AccountFrame, CommitFrame, IdentityFrame, SyncFrame, decode_frame
from streams.messages import FRAME_HINT, FRAME_SOURCE
from streams.repos.handlers.accounts import on_account
from streams.repos.handlers.hints import on_hint
from streams.repos.lifecycle import unit_of_work
from streams.repos.lifecycle.repo_txn import RepoTxn
from streams.repos.lifecycle.retries import sign_of_life
from streams.repos.lifecycle.tracking import introduce, set_tracking
from streams.repos.model.repo import REPOS, Repo
from streams.repos.model.states import Trigger
from streams.repos.sync.live import on_signed, refuse, speaking_pds
from streams.runtime.api.config import config_of
from streams.runtime.api.dead_letters import BadMessage, dead_letter
from streams.runtime.api.step import Incoming, Step
from streams.scope import Mode, Scope
from streams.settings import Settings
from streams.views.repos import State

Frame = CommitFrame | SyncFrame | IdentityFrame | AccountFrame


def on_frame(settings: Settings, step: Step, message: Incoming) -> None:
    if FRAME_HINT in message.headers:
        on_hint(settings, step, message)
        return
    if not (message.key or b"").isascii():
        raise BadMessage("the key of a frame must be its DID")
    did = (message.key or b"").decode()
    repo = REPOS.get(step, did)
    scope = config_of(step).scope
    tracked = repo is not None and repo.tracked
    expected = tracked or (repo is not None and repo.on_trial)
    if not expected and not _may_promote(scope, did, repo, message.value):
        step.count(metrics.OUTCOMES, "any", "untracked")
        return
    try:
        frame = _decode(step, did, message, known=repo is not None)
    except Invalid as error:
        step.count(metrics.OUTCOMES, "any", "invalid")
        if tracked:
            with unit_of_work.edit_repo(step, settings, did, repo) as txn:
                refuse(txn, error, message)
        else:
            dead_letter(step, did, error.fault, str(error), message)
        return
    if frame is None or not (expected or scope.everyone or _writes_signal(scope, frame)):
        step.count(metrics.OUTCOMES, "any", "untracked")
        return
    txn = unit_of_work.begin(step, settings, did, repo)
    _route(txn, frame, message)
    unit_of_work.finish(txn)


def _may_promote(scope: Scope, did: str, repo: Repo | None, raw: bytes) -> bool:
    """Whether a frame could make its repo tracked, told without decoding it."""
    if scope.mode is Mode.MANUAL or did in scope.excludes or (repo is not None and repo.removed):
        return False
    return scope.everyone or any(signal.rstrip("*").encode() in raw for signal in scope.signals)


def _decode(step: Step, did: str, message: Incoming, *, known: bool) -> Frame | None:
    frame = decode_frame(message.value)
    if frame is not None and not (frame.did == did and (known or step.owns("frames", did))):
        raise Invalid(
            Fault.BAD_FRAME, f"the frame of {frame.did} is not keyed and placed by its DID"
        )
    return frame


def _writes_signal(scope: Scope, frame: Frame) -> bool:
    if not isinstance(frame, CommitFrame):
        return False
    return bool(scope.signal_in(op.path.partition("/")[0] for op in frame.ops if op.cid))


def _route(txn: RepoTxn, frame: Frame, message: Incoming) -> None:
    repo = txn.repo
    if repo.host_unverified or not repo.tracked:
        introduce(txn, speaking_pds(message))
    if (repo.tracked or repo.on_trial) and isinstance(frame, AccountFrame | IdentityFrame):
        repo.hear_of_account()
    if not (repo.tracked or (repo.on_trial and isinstance(frame, CommitFrame))):
        if not (
            repo.state in (State.DISCOVERED, State.NO_SIGNAL) and _writes_signal(txn.scope, frame)
        ):
            txn.step.count(metrics.OUTCOMES, "any", "untracked")
            return
        # The frame promotes the repo once it is verified. If it cannot be, the PDS is asked.
        set_tracking(txn, Trigger.CANDIDATE, "a frame writes to a signal collection")
        if not repo.no_backfill:
            txn.check()
    if isinstance(frame, AccountFrame):
        source = dict(message.headers).get(FRAME_SOURCE) or b""
        on_account(txn, frame, speaking_pds(message), source.decode(errors="replace"))
    elif isinstance(frame, IdentityFrame):
        repo.want_refresh()
        sign_of_life(txn, news=True)
        txn.step.count(metrics.OUTCOMES, "identity", "refresh")
    else:
        on_signed(txn, frame, message)
