"""One instance on real Kafka, following a relay and its PDS, through one fault after another."""

from contextlib import contextmanager

import pytest

from streams.simulator.server import Simulator
from tests.support.instance import Instance

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix):
    with Simulator(seed=5, pdses=1) as simulator:
        net = simulator.network
        net.populate(1000, 1500)
        with Instance(
            tmp_path_factory.mktemp("upstreams"),
            kafka,
            module_prefix,
            simulator,
            full_network=True,
            relay=[net.relay.url, net.pdses[0].url],
            partitions={"hosts": 2, "identity": 2, "repos": 2},
        ) as instance:
            instance.wait_for_truth()
            yield instance


@pytest.fixture
def net(app):
    """The network, once both streams have a cursor at its head."""
    net = app.simulator.network
    sources = (net.relay, net.pdses[0])
    app.wait_for(lambda: all(host.subscribers for host in sources), what="both streams")
    net.random_write()
    app.wait_for(lambda: all(has_arrived(app, host) for host in sources), what="both cursors")
    app.wait_for_truth()
    net.forget_requests()
    return net


def has_arrived(app, host):
    return host.log.frames[-1][1] in frames_from(app, host)


def frames_from(app, host):
    return [
        each.value for each in app.read("frames") if each.headers["source"] == host.url.encode()
    ]


@contextmanager
def no_streams(app, net):
    sources = (net.relay, net.pdses[0])
    faults = [net.fault(host, "status", method="subscribeRepos", status=503) for host in sources]
    for host in sources:
        net.drop_sockets(host)
    app.wait_for(lambda: all(fault.hits for fault in faults), what="the redials")
    yield sources
    net.clear_faults()


def exported(net):
    return sorted(request.did for request in net.requests("getRepo"))


def test_after_a_lost_cursor_only_the_three_changed_repos_of_a_thousand_are_fetched(app, net):
    changed = sorted(net.dids[100:103])
    with no_streams(app, net) as sources:
        for did in changed:
            net.create(did)
        for host in sources:
            net.trim(host)
    app.wait_for_truth()
    assert exported(net) == changed


def test_a_relay_that_begins_again_unannounced_is_swept(app, net):
    with no_streams(app, net):
        with net.frames("lost"):
            net.create(net.dids[200])
        net.reset_sequence(net.relay)
    app.wait_for(lambda: net.relay.subscribers, what="the relay's stream")
    net.create(net.dids[201])
    app.wait_for_truth()
    assert net.dids[200] in exported(net)


def test_a_killed_worker_goes_on_from_its_cursors_past_a_bad_frame(app, net):
    net.inject(net.relay, b"\xff not a frame")
    app.wait_for(app.dead_letters, what="the dead letter")
    app.worker("firehose").kill()
    for _ in range(20):
        net.random_write()
    app.wait_for(lambda: has_arrived(app, net.relay), what="the replay")
    app.wait_for_truth()
    arrived = frames_from(app, net.relay)
    assert [arrived.count(raw) for _, raw in net.relay.log.frames[-20:]] == [1] * 20
    assert [letter["subject"] for letter in app.dead_letters()] == [net.relay.url]


def test_a_commit_under_a_new_key_waits_out_an_outage_of_the_directory(app, net):
    net.fault(net.plc, "status", status=503)
    net.rotate_key(net.dids[300])
    net.create(net.dids[300])
    app.wait_for(lambda: app.metric("standpipe_directory_blocked"), what="the ban")
    net.clear_faults()
    app.wait_for_truth()
    assert not app.metric("standpipe_retries_total", cause="identity")


def test_a_handle_that_moves_leaves_its_first_account(app, net):
    first, second = net.dids[400:402]
    net.change_handle(second, net.truth(first).handle)
    assert app.wait_for_truth().identities[first]["handle"] == "handle.invalid"
