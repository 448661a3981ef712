"""Faults of real servers, one at a time, through the real handlers of all roles."""

from random import Random

import pytest

from streams.messages import Configure, Track
from streams.runtime.cluster.control import revised
from streams.runtime.testing import START
from streams.scope import Config, Mode, Scope
from streams.settings import Settings
from streams.simulator.fold import Fold
from streams.simulator.model.profiles import MIXED
from streams.simulator.network import Network
from tests.model.machine import ROLES, Machine

NOTE = "com.example.note"
NOTES = {f"{NOTE}/{number:02}": {"text": str(number)} for number in range(40)}
SWEEP = 3600


class World:
    """Two users with notes and other records, on the first of two PDSes."""

    def __init__(self, profile="default", **settings):
        self.machine = None
        self.net = net = Network(1, pdses=2, clock=self.now)
        self.pds, self.other = net.pdses
        net.set_profile(self.pds, profile)
        with net.frames("lost"):
            self.dids = [net.create_account(pds=self.pds, records=30) for _ in range(2)]
            for did in self.dids:
                net.write(did, NOTES)
        self.did = self.dids[0]
        settings = Settings(
            relay=[net.relay.url],
            plc=net.plc.url,
            handle_resolver=net.resolver.url,
            allow_private_hosts=True,
            sweep_interval=SWEEP,
            **settings,
        )
        self.machine = Machine(settings, net, Random(1))
        self.advance = self.machine.advance

    def now(self):
        return self.machine.cluster.now if self.machine else START

    def start(self, *, hints=False, **ways):
        scope = Scope(mode=Mode.SIGNAL, signals=[NOTE], collections=[NOTE])
        jetstreams = [self.net.jetstream.url] if hints else []
        wanted = Config(scope=scope, sources=[self.net.relay.url], jetstreams=jetstreams, **ways)
        for role in ROLES:
            message = Configure(config=revised(Config(), wanted))
            self.machine.cluster.feed(f"{role}-commands", None, message)
        self.advance(30)
        return self

    def fold(self):
        fold = Fold()
        for event in self.machine.cluster.messages("events"):
            fold.add(event.key, event.value)
        return fold

    def wrong(self, *, handles=False):
        fold = self.fold()
        return [*fold.differences(self.net, self.dids, [NOTE], handles=handles), *fold.violations]

    def view(self):
        return self.machine.view(self.did)

    def asked(self, method):
        return len(self.net.requests(method, did=self.did))


METHODS = [
    "describeRepo",
    "getRepoStatus",
    "getLatestCommit",
    "getRepo",
    "getRecord",
    "getBlocks",
    "listRepos",
    "describeServer",
]
FAULTS = {
    "401": ("missing", {}),
    "501": ("missing", {"status": 501}),
    "500": ("status", {"status": 500}),
    "garbled": ("cut", {}),
    "untrue": ("wrong", {}),
}


@pytest.mark.parametrize("hints", [False, True], ids=["firehose", "hints"])
@pytest.mark.parametrize(
    ("method", "fault"),
    # A PDS is the authority on an account's status, so nothing can show that to be untrue.
    [(m, f) for m in METHODS for f in FAULTS if (m, f) != ("getRepoStatus", "untrue")],
)
def test_any_one_method_may_be_missing_or_wrong(method, fault, hints):
    world = World()
    net, (kind, options) = world.net, FAULTS[fault]
    net.fault(world.pds, kind, method=method, **options)
    world.start(hints=hints, backfill="ranges" if hints else "export")
    assert world.wrong() == []
    net.write(world.did, {f"{NOTE}/00": None, f"{NOTE}/new": {"text": "live"}})
    world.advance(30)
    assert world.wrong() == []
    with net.frames("lost"):
        net.create(world.did, NOTE)
    world.advance(2 * SWEEP + 60)
    assert world.wrong() == []
    assert world.view().error == ""


@pytest.mark.parametrize("backfill", ["export", "ranges", "auto"])
@pytest.mark.parametrize("profile", MIXED)
def test_each_known_server_is_read_in_each_way(profile, backfill):
    world = World(profile).start(hints=True, discovery="directory", backfill=backfill)
    assert world.wrong() == []
    world.net.write(world.did, dict.fromkeys(NOTES))
    world.advance(5)
    assert world.wrong() == []


def test_a_relays_takedown_stands_while_the_pds_serves_on():
    world = World().start()
    world.net.relay_take_down(world.did)
    world.advance(3 * SWEEP)
    assert world.view().status == "takendown"
    world.net.relay_reinstate(world.did)
    world.advance(10)
    assert (world.view().status, world.wrong()) == ("active", [])


@pytest.mark.parametrize("hints", [False, True])
@pytest.mark.parametrize("status", [500, 400])
def test_a_deleted_account_is_erased_although_its_pds_gives_bare_errors(status, hints):
    world = World().start(hints=hints)
    world.net.delete_account(world.did)
    error = "InvalidRequest" if status == 400 else None
    world.net.fault(world.pds, "status", did=world.did, status=status, error=error)
    world.advance(120)
    assert (world.view().status, world.view().records, world.wrong()) == ("deleted", 0, [])


@pytest.mark.parametrize("status", [400, 500, 502, 521, None])
def test_a_host_that_is_down_or_broken_erases_nobody(status):
    world = World().start()
    world.net.delete_account(world.did)
    if status:
        world.net.fault(world.pds, "status", status=status, error="InvalidRequest")
    else:
        world.net.set_down(world.pds)
    world.advance(3 * SWEEP)
    assert len(world.fold().records[world.did]) == len(NOTES)


def test_a_commit_is_delivered_after_a_move_to_lower_revs():
    world = World()
    world.net.set_profile(world.other, "bridgy-fed")
    world.start()
    world.net.migrate(world.did, world.other)
    world.advance(10)
    world.net.create(world.did, NOTE)
    world.advance(10)
    assert world.wrong() == []


def test_history_comes_by_ranges_where_exports_are_refused():
    world = World("bridgy-fed")
    world.machine.cluster.now += 13 * 3600
    world.start(backfill="export")
    assert (world.wrong(), world.view().state) == ([], "active")


def test_with_no_way_to_history_live_commits_flow_and_the_repo_says_so():
    world = World()
    for method in ("getRepo", "getRecord", "getBlocks"):
        world.net.fault(world.pds, "missing", method=method, status=501)
    world.start()
    path = world.net.create(world.did, NOTE)
    world.advance(60)
    assert list(world.fold().records[world.did]) == [path]
    assert "history" in " ".join(world.view().caveats)


def test_an_update_without_prev_costs_no_download():
    world = World("cocoon").start()
    for number in range(3):
        world.net.update(world.did, f"{NOTE}/00", {"text": f"edit {number}"})
        world.advance(10)
    assert (world.wrong(), world.asked("getRepo")) == ([], 1)


def test_a_failed_head_check_does_not_delay_a_repair():
    world = World().start(discovery="directory")
    broken = world.net.fault(world.pds, "status", did=world.did)
    while not world.view().error:
        world.advance(60)
    broken.clear()
    with world.net.frames("lost"):
        world.net.create(world.did, NOTE)
    world.net.create(world.did, NOTE)
    world.advance(5)
    assert world.wrong() == []


def test_the_rev_that_an_import_makes_up_is_not_checked_at_every_sweep():
    world = World("reference").start()
    backup = world.net.back_up(world.did)
    world.net.create(world.did, NOTE)
    world.net.restore(world.did, backup)
    world.advance(2 * SWEEP)
    checks = world.asked("getLatestCommit")
    world.advance(6 * SWEEP)
    assert (world.wrong(), world.asked("getLatestCommit")) == ([], checks)


@pytest.mark.parametrize("gap", [0, 1, 5])
def test_an_account_that_returns_gets_its_handle_back(gap):
    world = World("reference").start()
    net = world.net
    for action in (net.deactivate, net.activate, net.take_down, net.activate):
        action(world.did)
        world.advance(gap)
    world.advance(30)
    assert world.wrong(handles=True) == []


@pytest.mark.parametrize("backfill", ["export", "ranges"])
def test_floats_and_large_integers_keep_their_values(backfill):
    world = World()
    paths = [world.net.write_odd_numbers(world.did, NOTE)]
    world.start(backfill=backfill)
    paths.append(world.net.write_odd_numbers(world.did, NOTE))
    world.advance(5)
    events = {each.key: each.value for each in world.machine.cluster.messages("events")}
    assert all(b'"record":{"' in events[f"at://{world.did}/{path}".encode()][20:] for path in paths)
    assert world.wrong() == []


def test_an_account_that_comes_back_unannounced_and_unlisted_is_noticed():
    world = World().start(discovery="directory")
    world.net.deactivate(world.did)
    world.advance(60)
    world.net.miss_repo(world.did)
    with world.net.frames("lost"):
        world.net.activate(world.did)
    world.advance(2 * SWEEP)
    assert world.view().status == "active"


@pytest.mark.parametrize("backfill", ["export", "ranges"])
@pytest.mark.parametrize("node", [False, True], ids=["record", "node"])
def test_a_lost_block_costs_only_itself_and_the_repo_says_so(node, backfill):
    world = World()
    world.net.lose_block(world.did, f"{NOTE}/07", node=node)
    world.start(backfill=backfill)
    assert len(world.fold().records[world.did]) >= (len(NOTES) // 2 if node else len(NOTES))
    assert "has lost" in " ".join(world.view().caveats)
    world.net.recover_blocks(world.did)
    world.advance(3 * SWEEP)
    assert (world.wrong(), world.view().caveats) == ([], [])


def test_hints_for_an_account_that_is_gone_do_not_hammer_its_host():
    world = World().start(hints=True)
    net = world.net
    for _ in range(6):  # so that its next head check has to wait
        net.forge_hint(world.did, "account")
        world.advance(4)
    net.create(world.did, NOTE)
    net.delete_account(world.did)
    world.advance(600)
    assert (world.wrong(), world.asked("getRecord") < 30) == ([], True)


def test_one_repos_errors_hold_up_no_other():
    world = World()
    world.net.fault(world.pds, "status", did=world.did)
    world.machine.cluster.feed("repos-commands", world.did, Track(did=world.did))
    world.start()
    assert world.fold().differences(world.net, world.dids[1:], [NOTE], handles=False) == []
    assert world.net.requests("_health") == []
    assert "HTTP 500" in world.view().error
