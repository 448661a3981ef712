"""Tap's flags and variables: those that have a meaning here, and why the others have none."""

from collections.abc import Mapping
from typing import NamedTuple

# Flags whose names differ from ours, by setting.
FLAGS = {
    "relay": "--relay-url",
    "plc": "--plc-url",
    "signal": "--signal-collection",
    "collection": "--collection-filters",
}

# The setting behind each variable. Of two for one setting, the later wins.
VARIABLES = {
    "TAP_BIND": "bind",
    "TAP_RELAY_URL": "relay",
    "ATP_PLC_HOST": "plc",
    "TAP_PLC_URL": "plc",
    "TAP_FULL_NETWORK": "full_network",
    "TAP_SIGNAL_COLLECTION": "signal",
    "TAP_COLLECTION_FILTERS": "collection",
    "TAP_DISABLE_ACKS": "disable_acks",
    "TAP_WEBHOOK_URL": "webhook_url",
    "TAP_ADMIN_PASSWORD": "admin_password",
    "TAP_RETRY_TIMEOUT": "retry_timeout",
    "TAP_LOG_LEVEL": "log_level",
}


class Ignored(NamedTuple):
    flag: str
    variable: str
    why: str
    takes_value: bool = True

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")


_IN_KAFKA = "state is kept in Kafka and under --data-dir"
_SCALING = "--workers and --partitions set the parallelism"
IGNORED = (
    Ignored("--db-url", "TAP_DATABASE_URL", _IN_KAFKA),
    Ignored("--max-db-conn", "TAP_MAX_DB_CONNS", _IN_KAFKA),
    Ignored("--metrics-listen", "TAP_METRICS_LISTEN", "/metrics is served on --bind"),
    Ignored("--firehose-parallelism", "TAP_FIREHOSE_PARALLELISM", _SCALING),
    Ignored("--resync-parallelism", "TAP_RESYNC_PARALLELISM", _SCALING),
    Ignored("--outbox-parallelism", "TAP_OUTBOX_PARALLELISM", _SCALING),
    Ignored("--cursor-save-interval", "TAP_CURSOR_SAVE_INTERVAL", "a cursor is saved every second"),
    Ignored(
        "--repo-fetch-timeout",
        "TAP_REPO_FETCH_TIMEOUT",
        "an export may take any time while it makes progress; see --stall-timeout",
    ),
    Ignored("--ident-cache-size", "RELAY_IDENT_CACHE_SIZE", "identities are kept on disk"),
    Ignored("--outbox-capacity", "TAP_OUTBOX_CAPACITY", "events wait in Kafka, without limit"),
    Ignored("--env", "TAP_ENV", "every environment behaves alike"),
    Ignored("--no-replay", "TAP_NO_REPLAY", "a stream always resumes from its cursor", False),
    Ignored(
        "--outbox-only",
        "TAP_OUTBOX_ONLY",
        "use `standpipe pause`, or run only `standpipe worker gateway`",
        False,
    ),
)


def ignored(flags: Mapping[str, object], environment: Mapping[str, str]) -> list[str]:
    """A sentence for each of Tap's settings that was given and does nothing."""
    return [
        f"{each.flag if flags.get(each.name) else each.variable} is ignored: {each.why}."
        for each in IGNORED
        if flags.get(each.name) or environment.get(each.variable)
    ]
