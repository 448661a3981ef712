"""Where Redpanda differs from Kafka, going by its documentation and source."""

from collections.abc import Mapping

# Tiered Storage compacts only what is still on the broker's disk, and removes no tombstone. The
# storage mode is for 26.1 and later; earlier releases ignore a setting that they do not know.
LOCAL = {
    "redpanda.remote.read": "false",
    "redpanda.remote.write": "false",
    "redpanda.storage.mode": "local",
}


def is_redpanda(cluster_id: str | None) -> bool:
    return (cluster_id or "").startswith("redpanda.")


def for_new_compacted_topic(chosen: Mapping[str, str]) -> dict[str, str]:
    """Tiered Storage is left off unless the user has said how to store the topic.

    It is never turned off later, which would put what is only in the object store out of reach.
    """
    return {} if any(name.startswith(tuple(LOCAL)) for name in chosen) else dict(LOCAL)


def keeps_deleted_records(in_force: Mapping[str, str]) -> bool:
    """Whether a topic is in the first version of Tiered Storage."""
    mode = in_force.get("redpanda.storage.mode.impl") or in_force.get("redpanda.storage.mode")
    if mode in (None, "unset"):
        return "true" in map(in_force.get, ("redpanda.remote.read", "redpanda.remote.write"))
    return mode in ("tiered", "tiered_v1")


def tiered_note(topics: str) -> str:
    return (
        f"Redpanda keeps {topics} in Tiered Storage, where deleted records and their tombstones "
        "can stay for ever, though consumers still end up with the right copy: to be rid of them, "
        "`standpipe move` to topics that are stored locally or in Tiered Storage v2."
    )
