"""Causes, remedies and ways of working in a user's words, for the page and the commands alike."""

from typing import NamedTuple

from streams.atproto.errors import Fault
from streams.messages import Cause
from streams.scope import BackfillMethod, Config, Discovery, Mode
from streams.views.hosts import HostHealth, HostView


class Explanation(NamedTuple):
    title: str
    remedy: str


_MENDS_ITSELF = "Standpipe asks the repo's PDS for the truth by itself."
_DAMAGED = f"{_MENDS_ITSELF} If many come from one source, follow another."
_BUG = "This is a bug: upgrade, then redrive them."
_REASONS = {
    Fault.TOO_LARGE: ("Too large", "For exports, raise --max-export-bytes, then redrive them."),
    Fault.TOO_DEEP: ("Nested too deeply", "Only the author can mend it."),
    Fault.BAD_CBOR: ("Cannot be decoded", _DAMAGED),
    Fault.BAD_FRAME: ("A malformed stream message", _DAMAGED),
    Fault.BAD_CAR: ("A malformed archive", _DAMAGED),
    Fault.BAD_HASH: ("Content that does not match its hash", _DAMAGED),
    Fault.BAD_CID: ("A malformed content hash", _DAMAGED),
    Fault.BAD_COMMIT: ("A malformed commit", _DAMAGED),
    Fault.BAD_SIGNATURE: ("Not signed by the account's key", _DAMAGED),
    Fault.BAD_KEY: ("An unusable signing key", "Only the account's owner can mend it."),
    Fault.BAD_TREE: ("A repo whose tree breaks the rules", "Only its PDS can mend it."),
    Fault.BAD_OPS: ("Changes that the commit does not prove", _DAMAGED),
    Fault.BAD_INVERSION: ("A commit that does not follow from the last", _DAMAGED),
    Fault.INCOMPLETE: ("Cut short, or with parts missing", _MENDS_ITSELF),
    Fault.BAD_RECORD: ("A record that cannot be read", "Only the author can mend it."),
    Fault.BAD_DOCUMENT: ("A malformed DID document", "Only the account's owner can mend it."),
    Fault.BAD_ORIGIN: ("A malformed host address", "Only whoever published it can mend it."),
    Fault.FUTURE_REV: ("Dated in the future", "Check this machine's clock, then redrive them."),
    "bad-message": ("A malformed message in Kafka", "Mend the program that wrote it."),
    "handler-error": ("Standpipe failed to handle it", _BUG),
    "unknown-timer": ("Left by a later release", "Upgrade, then redrive them."),
}
_THEN = "then resync them."
_CAUSES = {
    Cause.HOST: ("Their PDS does not answer", f"When it is back, unban it, {_THEN}"),
    Cause.REFUSED: ("Their PDS wants permission", f"Put a grant in --grants-file, {_THEN}"),
    Cause.IDENTITY: ("Their DID cannot be resolved", f"Check the DID's document, {_THEN}"),
    Cause.CUT: ("Their download is cut short", f"Tell the PDS's operator, {_THEN}"),
    Cause.UNREADABLE: (
        "What their PDS sends fails verification",
        f"Tell the PDS's operator, or raise --max-export-bytes for one that is too large, {_THEN}",
    ),
    Cause.SIGNATURE: (
        "They are not signed by the account's key",
        f"The owner must mend the DID's document; {_THEN}",
    ),
    Cause.BAD_JSON: ("Their PDS gives malformed answers", f"Tell the PDS's operator, {_THEN}"),
}
_BACKFILLS = {
    BackfillMethod.EXPORT: "whole repos (export)",
    BackfillMethod.RANGES: "only the wanted collections (ranges)",
    BackfillMethod.AUTO: "the whole repo or only the wanted collections, as is cheaper (auto)",
    BackfillMethod.NONE: "no history, and a repo only to repair a gap (none)",
}


def of_reason(reason: str) -> Explanation:
    """For a dead letter."""
    return Explanation(*_REASONS.get(reason, (reason, "Mend the cause, then redrive them.")))


def of_cause(cause: str) -> Explanation:
    """For a failed repo."""
    other = "Their PDS answers with an error", "When that is mended, resync them."
    return Explanation(*next((words for key, words in _CAUSES.items() if key == cause), other))


def host_remedy(host: HostView) -> str:
    match host.state:
        case HostHealth.BANNED if host.banned_by_hand:
            return "Unban it when you want its repos again."
        case HostHealth.BANNED:
            return "It is tried again by itself. If you know that it is back, unban it."
        case HostHealth.PAUSED:
            return "Wait, set a lower --host-rate for it, or ask its operator for a higher limit."
        case HostHealth.REFUSING:
            return "Put a grant from its operator in --grants-file, then unban it."
    return ""


def discovery(config: Config, asked: list[str]) -> str:
    if config.scope.mode is Mode.MANUAL:
        return "by hand"
    if config.no_backfill:
        return "by live writes alone"
    sources = ", ".join(config.sources) or "no source"
    directories = ", ".join(config.directories) or sources
    if config.scope.mode is Mode.SIGNAL and config.discovery is Discovery.DIRECTORY:
        return (
            f"by live writes, and by asking the directory {directories} "
            f"for {', '.join(asked) or 'no collection yet'}"
        )
    return f"by live writes, and by a crawl of {sources}"


def backfill(config: Config) -> str:
    return _BACKFILLS[config.backfill]


def live(config: Config) -> str:
    if config.jetstreams:
        return "Jetstream, with each change proven at the repo's PDS"
    return "the firehose"
