"""Nothing that a source or a producer sends is a handler's error, or makes a step long."""

from random import Random

from streams.atproto.frames import peek
from streams.firehose.connections import on_connected
from streams.firehose.frames import on_frames
from streams.firehose.role import build
from streams.firehose.sources import Dial, all_sources
from streams.messages import Configure
from streams.runtime.testing import Cluster
from streams.scope import Activity, Config
from streams.settings import Settings
from streams.simulator.network import Network
from tests.hosts.bad_input import STEP_WRITES, assert_only_the_input_is_blamed, garbage, small_steps


def configure(cluster, version, sources, paused=()):
    config = Config(version=version, sources=sources, paused=paused)
    cluster.feed("firehose-commands", None, Configure(config=config))
    cluster.settle()
    return {host: source.state for host, source in all_sources(cluster.table("firehose"))}


def test_garbage_among_the_commands_is_never_a_handlers_error():
    random, cluster = Random(1), Cluster(build(Settings()), strict=False)
    for version in range(300):
        config = Config(version=version, sources=["a.test"], paused=[Activity.FIREHOSE])
        cluster.feed("firehose-commands", None, garbage(random, Configure(config=config)))
    cluster.settle()
    assert_only_the_input_is_blamed(cluster)


def test_damaged_frames_are_dead_lettered_and_raise_nothing():
    random, settings, net = Random(1), Settings(), Network(1)
    cluster, dial = Cluster(build(settings)), Dial(net.relay.url, 1, "relay", None, "")
    stream = net.subscribe(dial.host, None)
    did = net.create_account()
    net.create(did)
    frames = stream.read(None)
    configure(cluster, 1, [dial.host])
    for _ in range(1000):
        damaged = bytearray(random.choice(frames))
        damaged[random.choice([random.randrange(40), random.randrange(len(damaged))])] = (
            random.randrange(256)
        )
        batch = [frames[-1], bytes(damaged[: random.choice([None, None, None, 30])])]
        cluster.submit("firehose", lambda step: on_connected(step, settings, dial, "relay"))
        cluster.submit("firehose", lambda step, b=batch: on_frames(step, settings, dial, b))
    assert peek(cluster.messages("frames")[0].value).did == did
    assert {each.key for each in cluster.messages("dead-letters")} == {dial.host.encode()}


def test_many_sources_are_added_paused_and_removed_in_bounded_steps(monkeypatch):
    cluster, most_writes = Cluster(build(Settings())), small_steps(monkeypatch)
    hosts = [f"https://pds{n}.test" for n in range(500)]
    assert configure(cluster, 1, hosts) == dict.fromkeys(hosts, "new")
    assert configure(cluster, 2, hosts, [Activity.FIREHOSE]) == dict.fromkeys(hosts, "paused")
    assert len(cluster.messages("hosts-commands")) == len(hosts)
    assert configure(cluster, 3, []) == {}
    assert most_writes() < 2 * STEP_WRITES
