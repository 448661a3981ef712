"""Finds the signatures that queued frames will need checked, without decoding the frames.

It only guesses. A wrong guess is a claim that no handler looks up.
"""

from collections.abc import Iterable

from streams.atproto.repo.commits import SignedCommit
from streams.atproto.signatures import public_key
from streams.repos.model.repo import REPOS
from streams.repos.signatures.verifier import SignatureVerifier
from streams.repos.signatures.verifier_process import Claim
from streams.runtime.api.step import Incoming, Step, Table

_MEMO = "signatures"
_START, _END = b"\xa6\x63did", b"\x67version\x03"
_BEFORE_SIGNATURE = b"\x63sig\x58\x40"  # which follows the rev
_REV_BYTES, _SIGNATURE_BYTES, _LONGEST_COMMIT = 13, 64, 512


def preview_frames(verifier: SignatureVerifier, step: Step, frames: Iterable[Incoming]) -> None:
    step.memo[_MEMO] = verifier
    if verifier.has_room() and (claims := claims_of(step, frames)):
        verifier.ask(claims)


def is_signed(step: Step, commit: SignedCommit, multikey: str) -> bool:
    verifier: SignatureVerifier | None = step.memo.get(_MEMO)
    if verifier:
        return verifier.is_signed(commit, multikey)
    return commit.signed_by(public_key(multikey))


def claims_of(table: Table, frames: Iterable[Incoming]) -> list[Claim]:
    """Those of tracked repos' commits that are new, each once."""
    claims: dict[Claim, None] = {}
    for frame in frames:
        raw = frame.value or b""
        start = raw.find(_START)
        end = raw.find(_END, start, start + _LONGEST_COMMIT)
        cut = raw.find(_BEFORE_SIGNATURE, start, end)
        if min(start, end, cut) < 0:
            continue
        try:
            repo = REPOS.get(table, (frame.key or b"").decode())
        except ValueError:  # a key or a row that cannot be read: the handler will say so
            continue
        rev = raw[cut - _REV_BYTES : cut]
        if repo and repo.key and repo.tracked and rev > repo.max_rev.encode():
            signature = cut + len(_BEFORE_SIGNATURE)
            rest = signature + _SIGNATURE_BYTES
            unsigned = b"\xa5%b%b%b" % (raw[start + 1 : cut], raw[rest:end], _END)
            claims[repo.key, unsigned, raw[signature:rest]] = None
    return list(claims)
