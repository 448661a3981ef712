"""The topics of a deployment that an earlier release ran, put back on a real broker."""

import pytest

from streams.messages import Untrack
from streams.repos.role import build
from streams.runtime.api.rows import encode_row
from streams.runtime.engine.tables.changelog import CHECKPOINT, CheckpointRecord
from streams.runtime.testing import Cluster
from streams.settings import Settings
from streams.simulator.fold import Fold
from tests.formats import catalogue
from tests.formats.catalogue import ROLES, VERSIONS
from tests.support.instance import Workers, flags
from tests.support.kafka import produce

by_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)


def recorded(version, wanted):
    records = catalogue.read(version / "deployment.jsonl")
    return [(key, value) for topic, key, value, _ in records if topic == wanted]


def folded(events):
    fold = Fold(strict=False)
    for key, value in events:
        fold.add(key, value)
    return fold


@by_version
def test_its_table_still_agrees_with_its_events(version):
    fold = folded(recorded(version, "events"))
    cluster = Cluster(build(Settings()))
    cluster.table("repos").write(dict(recorded(version, "repos-state-changelog")))
    views = cluster.query("repos", "list", {"list": "tracked"}).items
    assert {view.did: (view.status, view.records) for view in views} == {
        did: (identity["status"], len(fold.records[did]))
        for did, identity in fold.identities.items()
    }
    likers = cluster.query("repos", "collection", {"collections": ["app.bsky.feed.like"]}).items
    assert likers == [
        view.did
        for view in views
        if view.active and any(p.startswith("app.bsky.feed.like/") for p in fold.records[view.did])
    ]


@by_version
def test_a_worker_restores_it_and_can_delete_every_record(version, kafka, prefix, tmp_path):
    before = folded(recorded(version, "events"))
    assert any(before.records.values())
    single = dict.fromkeys(ROLES, 1)
    # Only `repos` runs: the others would dial the hosts that were recorded.
    app = Workers(tmp_path, kafka, prefix, roles=["repos"], partitions=single)
    app.cli(
        "topics", "apply", *flags({"broker": kafka, "topic_prefix": prefix, "partitions": single})
    )
    for topic in ("config", "events", "repos-state-changelog"):
        produce(kafka, prefix + topic, recorded(version, topic))
    # The inputs were not recorded, but must reach as far as the table has read them.
    stored = dict(recorded(version, "repos-state-changelog"))[CHECKPOINT]
    checkpoint = CheckpointRecord.model_validate_json(stored)
    for topic, offset in checkpoint.offsets.items():
        produce(kafka, prefix + topic, [(b"read", None)] * offset)
    if checkpoint.ends:  # which are those of the topics that were recorded, not of these copies
        bare = CheckpointRecord(changelog_id=checkpoint.changelog_id, offsets=checkpoint.offsets)
        produce(kafka, prefix + "repos-state-changelog", [(CHECKPOINT, encode_row(bare))])
    purges = [(did, Untrack(did=did, purge=True).encode()) for did in before.identities]
    produce(kafka, prefix + "repos-commands", purges)

    def deleted():
        changes = [event["record"] for event in app.events() if event["type"] == "record"]
        return sorted((c["did"], c["rkey"]) for c in changes if c["action"] == "delete")

    held = sorted((did, p.split("/")[1]) for did, paths in before.records.items() for p in paths)
    with app:
        app.wait_for(lambda: len(deleted()) >= len(held))
        assert deleted() == held
        assert "lost writes" not in app.log()
