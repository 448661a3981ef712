"""How the known PDS programs differ. Only the reference PDS was run; the others were read."""

from dataclasses import dataclass, replace
from typing import Literal

Refusal = tuple[int, str]
"""An HTTP status and the name of an XRPC error."""

SERVER_ERROR: Refusal = (500, "InternalServerError")


@dataclass(frozen=True, slots=True)
class Profile:
    """The behaviour of one PDS. The defaults are a well-behaved one."""

    blocks_have_root: bool = False
    """Whether the CAR of `getBlocks` names the head commit as its root."""
    unknown_block: Refusal | None = (400, "InvalidRequest")
    """The answer of `getBlocks` if one CID is unknown; None leaves that block out."""
    proves_absence: bool = True
    """Otherwise `sync.getRecord` answers `RecordNotFound`."""
    short_proofs: bool = False
    """`sync.getRecord` gives the way to the collection's name, not to the record's path."""
    since: Literal["honoured", "with-commit", "ignored"] = "honoured"
    unknown_repo: Refusal = (400, "RepoNotFound")
    unknown_to_describe: Refusal | None = None
    """What `describeRepo` answers for an unknown repo, if that differs."""
    inactive_repo: Literal["named", "deactivated", "error", "served"] = "named"
    """With "deactivated", a deleted account is called that too."""
    exports_stale_blocks: bool = False
    export_max_age: float | None = None
    """`getRepo` answers 501 for a repo that has been here for more seconds than this."""
    lists_only_newest: int | None = None
    """`listRepos` gives this many repos, and no cursor."""
    lists_head_before_import: bool = False
    resolves_inactive_handles: bool = True
    updates_have_prev: bool = True
    sequence_revs: bool = False
    """Revs count the server's commits, so they date from 1970, and `since` is null."""


_ARROBA = Profile(
    blocks_have_root=True,
    unknown_block=(400, "BlockNotFound"),
    proves_absence=False,
    short_proofs=True,
    since="with-commit",
    inactive_repo="deactivated",
    sequence_revs=True,
)

PROFILES = {
    "default": Profile(),
    "reference": Profile(lists_head_before_import=True, resolves_inactive_handles=False),
    "tranquil": Profile(proves_absence=False),
    "rsky": Profile(unknown_block=SERVER_ERROR, unknown_repo=SERVER_ERROR, inactive_repo="error"),
    "cocoon": Profile(
        blocks_have_root=True,
        unknown_block=SERVER_ERROR,
        since="ignored",
        unknown_repo=SERVER_ERROR,
        unknown_to_describe=(400, "RepoNotFound"),
        inactive_repo="served",
        exports_stale_blocks=True,
        lists_only_newest=500,
        updates_have_prev=False,
    ),
    "bridgy-fed": replace(_ARROBA, export_max_age=12 * 3600),
    "cirrus": Profile(
        blocks_have_root=True,
        unknown_block=None,
        since="ignored",
        unknown_repo=(404, "RepoNotFound"),
    ),
    "arroba": _ARROBA,
}
MIXED = tuple(name for name in PROFILES if name != "default")
"""The profiles that the PDSes of a mixed network take in turn."""


def profile_named(which: Profile | str) -> Profile:
    if isinstance(which, Profile):
        return which
    if which not in PROFILES:
        raise ValueError(f"{which!r} is not one of {', '.join(PROFILES)}")
    return PROFILES[which]
