import orjson
import pytest

from streams.identity.did import plc_copy, plc_throttle
from streams.identity.did.operations import answer_from, read_line
from streams.identity.tables import COPIED
from streams.messages import Handle, Identity
from streams.settings import Settings

DAY = 86400
pytestmark = pytest.mark.parametrize("world", [{"plc_export": True}], indirect=True)


def lines(world, after=0):
    return world.net.answer(f"{world.net.plc.url}/export?after={after}").body.splitlines()


def copy(world, only=None, current=True):
    """Read what is new, or `only` these lines."""
    seq = plc_copy.cursor_of(world.cluster.table("identity"), world.settings).seq
    operations = [read_line(line) for line in (lines(world, seq) if only is None else only)]
    at = world.cluster.now if current else 0
    world.cluster.submit("identity", lambda s: plc_copy.on_read(s, world.settings, operations, at))
    world.cluster.settle()


def key_of(world, did):
    return world.net.document(did)["verificationMethod"][0]["publicKeyMultibase"]


def keys(world):
    return [(each.lookup, each.key) for each in world.said() if isinstance(each, Identity)]


def test_the_copy_answers_as_the_directory_would(world):
    dids = world.here + world.there
    world.net.tombstone(dids[1])
    world.net.nullify_operation(dids[2])
    copy(world)
    for did in dids:
        world.ask(did)
    copied = world.said()
    assert world.fetches() == 0
    for did in dids:
        world.ask(did, fresh=True)
    assert (world.said(), world.fetches()) == (copied, len(dids))
    assert {each.resolution for each in copied} == {"found", "tombstoned"}


def test_a_copy_that_is_filling_or_behind_or_lacks_the_did_does_not_answer(world):
    copy(world, current=False)
    world.ask(world.here[0])
    copy(world)
    world.ask(world.net.create_account())
    world.wait(121)
    world.ask(world.here[1])
    assert world.fetches() == 3


def test_changes_of_a_tracked_did_reach_repos_with_no_request(world):
    copy(world)
    world.ask(world.did, watch=True)
    world.said()
    world.net.rotate_key(world.did)
    copy(world)
    assert keys(world) == [(0, key_of(world, world.did))]
    handle = world.net.change_handle(world.did)
    copy(world)
    world.wait()
    assert (world.said(), world.fetches()) == ([Handle(did=world.did, handle=handle)], 0)


def test_the_handle_pass_fetches_no_document(world):
    world.ask(world.did, watch=True)
    for _ in range(DAY // 100 + 2):
        copy(world)
        world.wait(100)
    assert (world.fetches(), len(world.net.resolver.requests)) == (1, 2)


@pytest.mark.parametrize("age", [1, 2 * DAY])
def test_an_older_operation_never_replaces_a_newer_answer(world, age):
    old = lines(world)
    world.wait(age)
    world.net.rotate_key(world.did)
    world.ask(world.did, watch=True)
    copy(world, old)
    world.ask(world.did, 2)
    assert keys(world) == [(1, key_of(world, world.did)), (2, key_of(world, world.did))]


def test_a_change_just_after_a_single_lookup_is_not_lost(world):
    world.ask(world.did)
    world.said()
    world.net.rotate_key(world.did)
    copy(world)
    world.wait()
    assert keys(world) == [(0, key_of(world, world.did))]


def test_an_answer_that_was_under_way_does_not_outlive_a_newer_operation(world):
    world.send(world.did)
    under_way = world.resolver.begin()
    world.net.rotate_key(world.did)
    copy(world)
    world.commit(under_way)
    world.wait()
    assert keys(world) == [(1, key_of(world, world.did))]


def test_reading_from_the_start_again_takes_no_did_back(world):
    first = lines(world)
    world.wait(1)
    world.net.rotate_key(world.did)
    copy(world)
    world.ask(world.did)
    world.said()
    world.cluster.submit("identity", lambda step: plc_copy.start_over(step, world.settings))
    copy(world, first, current=False)
    assert world.said() == []
    world.ask(world.there[0])
    assert world.fetches() == 1


@pytest.mark.parametrize(
    "change", [{"type": "new"}, {"services": None}, {"alsoKnownAs": ["a" * 5000]}], ids=range(3)
)
def test_a_did_whose_last_operation_cannot_be_copied_is_looked_up(world, change):
    copy(world)
    world.net.rotate_key(world.did)
    line = orjson.loads(lines(world)[-1])
    line["operation"] |= change
    copy(world, [orjson.dumps(line), orjson.dumps(line | {"seq": 999, "did": "did:plc:a b"})])
    world.ask(world.did)
    assert (keys(world), world.fetches()) == ([(1, key_of(world, world.did))], 1)


def test_the_oldest_form_of_operation_names_a_bare_handle_and_host(world):
    line = orjson.loads(lines(world)[0])
    key = f"did:key:{key_of(world, world.did)}"
    old = {"type": "create", "signingKey": key, "handle": "A.test", "service": "pds.test"}
    copy(world, [orjson.dumps(line | {"operation": old, "did": world.did})])
    found = answer_from(world.did, COPIED.get(world.cluster.table("identity"), world.did), 0)
    assert (found.handle, found.pds, f"did:key:{found.key}") == ("a.test", "https://pds.test", key)


def test_only_the_public_directory_has_a_rate_by_default(world):
    given = Settings(host_rate={"plc.directory": 7})
    rates = [plc_throttle.rate(each) for each in (Settings(), given, world.settings)]
    assert rates == [50, 7, float("inf")]
