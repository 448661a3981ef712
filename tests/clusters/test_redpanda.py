"""Redpanda cannot be run here, so these hold our rules to what its documentation says."""

import pytest

from streams.runtime.kafka.admin import redpanda, replicas
from streams.runtime.kafka.admin.configs import Rejection
from streams.runtime.kafka.admin.negotiation import Negotiation
from streams.runtime.kafka.topics import tombstone_life
from streams.settings import Settings

INVALID_CONFIG = 40
REMOTE = {"redpanda.remote.read": "true", "redpanda.remote.write": "true"}


@pytest.mark.parametrize(
    ("in_force", "keeps"),
    [
        ({}, False),
        (redpanda.LOCAL, False),
        ({"redpanda.remote.read": "false", "redpanda.remote.write": "true"}, True),
        (REMOTE | {"redpanda.storage.mode": "unset"}, True),
        (REMOTE | {"redpanda.storage.mode": "local"}, False),
        ({"redpanda.storage.mode": "tiered"}, True),
        ({"redpanda.storage.mode": "tiered", "redpanda.storage.mode.impl": "tiered_v2"}, False),
    ],
)
def test_only_the_first_tiered_storage_keeps_deleted_records(in_force, keeps):
    assert redpanda.keeps_deleted_records(in_force) == keeps


def test_a_new_compacted_topic_is_local_unless_the_user_says_how_to_store_it():
    assert redpanda.for_new_compacted_topic({"segment.ms": "1"}) == redpanda.LOCAL
    assert redpanda.for_new_compacted_topic({"redpanda.storage.mode.impl": "tiered_v2"}) == {}


async def test_where_tiered_storage_cannot_be_left_off_the_tombstones_life_is_given_up():
    async def ask(configs, _validate_only):
        refused = [n for n in configs["events"] if n.startswith(("redpanda.", "delete."))]
        return {"events": Rejection(INVALID_CONFIG, f"Not {refused[0]}")} if refused else {}

    wanted = {"cleanup.policy": "compact", "delete.retention.ms": "2592000000", **redpanda.LOCAL}
    negotiation = Negotiation({})
    agreed = await negotiation.agree(ask, "create", {"events": wanted}, validate_only=False)
    assert agreed == {"events": {"cleanup.policy": "compact"}}
    assert [note for note in negotiation.notes({}) if "events in Tiered Storage" in note]


def test_a_topic_with_no_min_insync_replicas_is_not_called_unsafe():
    assert list(replicas.notes(Settings(), 3, {"events": replicas.Copies(3, {})})) == []


def test_a_life_of_minus_one_is_for_ever():
    settings = Settings(topic_config="repos-state-changelog:delete.retention.ms=-1")
    assert tombstone_life(settings, "repos-state-changelog") == float("inf")
