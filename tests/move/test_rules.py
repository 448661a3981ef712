"""Every kind of row, timer, message and topic has a rule, and the rules do what they say."""

import json

import pytest

from streams.cli.commands.move import moved_roles
from streams.firehose import follows
from streams.firehose.sources import SOURCES, Source
from streams.hosts.crawl.listings import LISTINGS, Listing
from streams.identity.did.plc_copy import PlcOperations
from streams.identity.tables import COPY_STATES, CopyState
from streams.messages import (
    Configure,
    CountPending,
    DeadLetter,
    Message,
    PendingCount,
    Sweep,
    Track,
    decode,
)
from streams.move.errors import MoveRefused
from streams.move.rules import Resize
from streams.move.source import COPIED_WHOLE, NOT_COPIED
from streams.repos.audit.mend import Refetching
from streams.repos.model.repo import REPOS
from streams.runtime.api.config import stored_config
from streams.runtime.api.rows import KeySet, Rows
from streams.runtime.api.scans import ScanCursor
from streams.runtime.api.step import partition_for
from streams.runtime.engine.mending import MENDING, Mending
from streams.runtime.kafka.topics import changelog_of, declared
from streams.runtime.testing import Cluster
from streams.scope import Config, Mode, Scope
from streams.settings import Settings
from tests.formats import catalogue
from tests.formats.catalogue import ROLES, VERSIONS
from tests.move.memory import moved, rules_of
from tests.support.instance import network_settings

DIDS = [f"did:plc:{letter * 24}" for letter in "abcdefghijklmnop"]
HOST = "https://pds.example.com"
# Rows that are only ever in a scratch store.
NOT_STORED = {"repos": {"event"}}
# Fields that hold the number of a partition, each of which a rule or a `settle` deals with.
PARTITION_FIELDS = {
    "FollowsSent.partition",
    "Following.partition",
    "PendingCount.partition",
    "PlcThrottleUpdate.partition",
}


@pytest.fixture(scope="module")
def roles():
    return {name: each.role for name, each in moved_roles(Settings(**network_settings())).items()}


def put(cluster, role, rows, name, row, partition=0):
    cluster.submit(role, lambda step: rows.put(step, name, row), partition=partition)


@pytest.mark.parametrize("role", ROLES)
def test_every_kind_of_row_and_timer_has_a_rule(role, roles):
    remedy = f"give each a rule in streams/{role}/moving.py"
    keyspaces = {prefix.decode().removesuffix("/") for prefix in catalogue.families(role)}
    assert keyspaces - NOT_STORED.get(role, set()) - set(rules_of(role).rows) == set(), remedy
    assert {timer.kind for timer in roles[role].timers} - set(rules_of(role).timers) == set(), (
        remedy
    )


def test_every_kind_of_message_has_a_rule():
    models = [
        m for m in catalogue.models().values() if issubclass(m, Message) and m is not DeadLetter
    ]
    types = {m.model_fields["type"].default for m in models if "type" in m.model_fields}
    ruled = {kind for role in ROLES for kind in rules_of(role).messages}
    assert types - ruled == set(), (
        "give each a rule in streams/ROLE/moving.py, for each role that reads it"
    )
    fields = {f"{m.__name__}.{name}" for m in models for name in m.model_fields}
    assert {name for name in fields if "partition" in name} == PARTITION_FIELDS


def test_every_topic_has_a_rule(roles):
    inputs = {topic for role in roles.values() for topic in role.handlers}
    ruled = {*COPIED_WHOLE, *NOT_COPIED, *map(changelog_of, ROLES), *inputs}
    assert declared().topics.keys() <= ruled, "name it in streams/move/source.py"


@pytest.mark.parametrize(("old", "new"), [(4, 12), (12, 4), (4, 6), (3, 5), (1, 7), (7, 1)])
def test_a_key_goes_from_a_feeder_to_one_of_its_heirs(old, new):
    resize = Resize(old, new)
    ways = {(partition_for(str(n), old), resize.owner(str(n).encode())) for n in range(2000)}
    assert ways == {(a, b) for a in range(old) for b in resize.heirs(a)}
    assert ways == {(a, b) for b in range(new) for a in resize.feeders(b)}


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_what_a_release_stored_comes_back_from_other_counts(version, roles):
    cluster = Cluster(*roles.values())
    for topic, key, value, headers in catalogue.read(version / "deployment.jsonl"):
        if topic.endswith("-changelog") and not key.startswith(b"\0"):
            cluster.feed(topic, key, value, headers)
            cluster.table(topic.partition("-")[0]).write({key: value})

    wide = moved(cluster, roles, dict.fromkeys(ROLES, 5))
    back = moved(wide, roles, dict.fromkeys(ROLES, 1))

    for did, _ in REPOS.items(cluster.table("repos")):
        view = cluster.query("repos", "repo", {"did": did})
        assert wide.query("repos", "repo", {"did": did}, key=did) == view
    assert len(list(REPOS.items(back.table("repos")))) > 1
    made_again = (b"timer", b"announced-config/", b"pass/", b"lister-walk/")
    for role in ROLES:
        before, after = (
            {
                key: value
                for key, value in each.table(role).rows.items()
                if not key.startswith(made_again)
            }
            for each in (cluster, back)
        )
        assert after == before


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_every_sample_of_a_release_can_be_moved(version, roles):
    cluster = Cluster(*roles.values())
    for sample in catalogue.read(version / "samples.jsonl"):
        if b'"tallied"' not in (sample[2] or b""):  # which is asked for again
            cluster.feed(*sample)

    wide = moved(cluster, roles, dict.fromkeys(ROLES, 3))

    for topic in (topic for role in roles.values() for topic in role.handlers):
        for number in range(3):
            keys = [each.key.decode() for each in wide.messages(topic, number) if each.key]
            assert {partition_for(key, 3) for key in keys} <= {number}
        before, after = ({each.key for each in c.messages(topic)} for c in (cluster, wide))
        # A move also answers for the partitions of `firehose` that a repo was waiting for.
        assert after >= before if topic == "repos-commands" else after == before


def test_a_row_of_an_unknown_kind_is_refused_only_if_it_must_be_placed(roles):
    cluster = Cluster(*roles.values())
    cluster.submit("identity", lambda step: step.put(b"novel/x", b"\1"))

    assert moved(cluster, roles, {"repos": 2}).table("identity").get(b"novel/x")
    with pytest.raises(MoveRefused, match="identity table has rows of the kind 'novel'"):
        moved(cluster, roles, {"identity": 2})


def test_a_broadcast_reaches_only_the_heirs_of_those_that_had_not_handled_it(roles):
    cluster = Cluster(*roles.values(), partitions={"repos": 2})
    cluster.feed("repos-commands", None, Sweep(reason="x", at=1))
    cluster.step("repos", 0)

    new = moved(cluster, roles, {"repos": 4})

    assert [len(new.messages("repos-commands", n)) for n in range(4)] == [0, 1, 0, 1]


@pytest.mark.parametrize("junk", [b"did:plc:" + b"a" * 24, b"{", b'{"type":"novel"}', b"[" * 10**5])
def test_what_another_client_wrote_with_no_key_is_kept_once(roles, junk):
    cluster = Cluster(*roles.values())
    cluster.feed("discovered", None, junk)

    assert [m.value for m in moved(cluster, roles, {"repos": 3}).messages("discovered")] == [junk]


def test_a_partition_that_lacked_the_newest_configuration_has_it_applied_to_its_repos(roles):
    cluster = Cluster(*roles.values(), partitions={"repos": 2})
    cluster.feed("repos-commands", None, Configure(config=Config(version=1)))
    for did in DIDS:
        cluster.feed("repos-commands", did, Track(did=did))
    cluster.step("repos", 0), cluster.step("repos", 1)
    scope = Scope(version=2, mode=Mode.MANUAL, excludes=DIDS)
    cluster.feed("repos-commands", None, Configure(config=Config(version=2, scope=scope)))
    cluster.step("repos", 0)
    assert cluster.query("repos", "list", {"list": "tracked"}, partition=1).items

    new = moved(cluster, roles, {"repos": 1})

    assert stored_config(new.table("repos")).version == 2
    assert new.query("repos", "list", {"list": "tracked"}).items == []


def test_a_scan_goes_on_from_the_feeder_that_is_furthest_behind(roles):
    cluster, scans = Cluster(*roles.values(), partitions={"repos": 3}), Rows("walk", ScanCursor)
    put(cluster, "repos", scans, "sweep ", ScanCursor(at=5, after="b"), 0)
    put(cluster, "repos", scans, "sweep ", ScanCursor(at=7, after="k", again=9), 2)

    merged = scans.get(moved(cluster, roles, {"repos": 1}).table("repos"), "sweep ")

    assert merged == ScanCursor(at=7, after="b", again=9)


def test_a_comparison_with_events_that_was_under_way_begins_again(roles):
    cluster = Cluster(*roles.values(), partitions={"repos": 2})
    put(cluster, "repos", MENDING, "", Mending(since=5, end=900), 1)

    new = moved(cluster, roles, {"repos": 4})

    found = [MENDING.get(new.table("repos", partition=n)) for n in range(4)]
    assert found == [None, Mending(since=5), None, Mending(since=5)]


def test_the_repos_that_differed_are_counted_where_they_go(roles):
    cluster, refetching = Cluster(*roles.values()), Rows("refetching", Refetching)
    put(cluster, "repos", refetching, "", Refetching(since=5, repos=1, after="x"))
    cluster.submit("repos", lambda step: KeySet("differed").add(step, DIDS[0]))

    new = moved(cluster, roles, {"repos": 2})

    owner = partition_for(DIDS[0], 2)
    assert refetching.get(new.table("repos", partition=owner)) == Refetching(since=5, repos=1)
    assert refetching.get(new.table("repos", partition=1 - owner)) is None


def test_a_listing_counts_what_is_pending_again_with_the_new_partitions(roles):
    cluster = Cluster(*roles.values(), partitions={"repos": 2})
    listing = Listing(host=HOST, name="listRepos", request=3, pending_counts={0: 7})
    put(cluster, "hosts", LISTINGS, listing.key, listing)
    cluster.feed("jobs", HOST, PendingCount(host=HOST, id=3, partition=1, pending=9))

    new = moved(cluster, roles, {"repos": 3})
    new.now += 1
    new.step("hosts")

    assert LISTINGS.get(new.table("hosts"), listing.key).pending_counts == {}
    assert new.decoded("discovered", CountPending) == [CountPending(host=HOST, id=3)] * 3


@pytest.mark.parametrize(("sent", "after"), [((0, 1), (0, 1, 2)), ((1,), ())])
def test_frames_are_dropped_only_for_new_partitions_whose_repos_are_all_known(roles, sent, after):
    cluster = Cluster(*roles.values(), partitions={"repos": 2})
    row = follows.Follows(sent=sent, complete=len(sent) == 2)
    put(cluster, "firehose", follows.FOLLOWS, "", row)

    assert follows.follows_of(moved(cluster, roles, {"repos": 3}).table("firehose")).sent == after


def test_a_source_keeps_its_cursor_on_the_partition_that_will_dial_it(roles):
    cluster = Cluster(*roles.values())
    hosts = [f"https://relay{number}.example.com" for number in range(8)]
    for cursor, host in enumerate(hosts):
        put(cluster, "firehose", SOURCES, host, Source(epoch=1, cursor=cursor))

    new = moved(cluster, roles, {"firehose": 3})

    assert {
        (host, number, json.loads(value)["cursor"])
        for number in range(3)
        for host, value in SOURCES.items(new.table("firehose", partition=number))
    } == {(host, partition_for(host, 3), cursor) for cursor, host in enumerate(hosts)}


def test_the_copy_of_the_directory_is_only_as_current_as_all_its_feeders(roles):
    cluster = Cluster(*roles.values(), partitions={"identity": 2})
    for number, current_at in enumerate((50, 40)):
        put(cluster, "identity", COPY_STATES, HOST, CopyState(current_at=current_at), number)
    put(cluster, "identity", COPY_STATES, "https://other.example.com", CopyState(current_at=9))
    operations = [(did, "") for did in DIDS]
    message = PlcOperations(host=HOST, operations=operations, current_at=60)
    cluster.feed("lookups", None, message, partition=1)

    new = moved(cluster, roles, {"identity": 3})

    for number in range(3):
        table = new.table("identity", partition=number)
        assert COPY_STATES.page(table, limit=9) == [(HOST, CopyState(current_at=40))]
        share = [each for each in operations if partition_for(each[0], 3) == number]
        sent = [decode(each.value, PlcOperations) for each in new.messages("lookups", number)]
        assert sent == [PlcOperations(host=HOST, operations=share)]
