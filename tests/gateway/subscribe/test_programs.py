"""Other people's programs, and the recipes of the docs, against real workers."""

import asyncio
import json
import os
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from random import Random

import aiohttp
import pytest
from confluent_kafka import Producer
from jsonschema import Draft202012Validator

from streams.broker.jars import kafka_classpath
from streams.broker.java import find_java
from streams.simulator.data.records import POST
from streams.simulator.server import Simulator
from tests.docs.pages import page
from tests.gateway.samples import ALICE, change, identity, synced
from tests.gateway.subscribe.support import Clients, rises
from tests.support.instance import Workers
from tests.support.shared import ROOT, TOOLS, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def app(tmp_path_factory, kafka, module_prefix):
    """It has had every kind of event. A test leaves it in sync."""
    folder = tmp_path_factory.mktemp("subscribe")
    settings = {"full_network": True, "workers": {"gateway": 2}}
    with Simulator(seed=16) as simulator:
        net = simulator.network
        dids = net.populate(repos=12, records=3000)
        with Workers(folder, kafka, module_prefix, simulator, **settings) as app:
            app.wait_for_truth()
            edited, deleted = net.create(dids[0]), net.create(dids[0])
            net.update(dids[0], edited)
            net.delete(dids[0], deleted)
            net.write_unreadable(dids[1])
            net.write_odd_numbers(dids[1])
            with net.frames("lost"):
                net.create(dids[2])
            net.create(dids[2])
            net.delete_account(net.create_account(records=2))
            app.wait_for_truth()
            yield app


class Program:
    def __init__(self, folder, *command):
        self._output = folder / f"output-{id(self)}"
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(command, cwd=folder, stdout=output)

    def lines(self):
        assert self._process.poll() is None, self._output.read_text()[-2000:]
        return self._output.read_text().split("\n")[:-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


def node(folder, packages, script, *arguments):
    """Run a copy of a script, beside the packages that `tests/tools/install` has installed."""
    if not (modules := TOOLS / packages / "node_modules").is_dir():
        pytest.skip(f"{packages} is not installed: see docs/development.md")
    (folder := folder / packages).mkdir(exist_ok=True)
    if not (folder / "node_modules").exists():
        (folder / "node_modules").symlink_to(modules)
    return Program(folder, program("node"), shutil.copy(script, folder), *arguments)


def change_of(event):
    """What tells one change from another, which its `time_us` does not."""
    if (commit := event.get("commit")) is None:
        return event["did"], event["kind"], event[event["kind"]]["time"]
    return event["did"], commit["rev"], commit["collection"], commit["rkey"], commit["operation"]


def test_the_schema_describes_every_real_event_and_every_field(app):
    schema = json.loads((ROOT / "docs" / "events.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    kinds, strict = ("record", "identity", "synced"), deepcopy(schema)
    for kind in kinds:
        strict["$defs"][kind]["additionalProperties"] = False
    validator, events = Draft202012Validator(strict), app.events()
    released = [
        change(ALICE, "a"),
        change(ALICE, "a", action="delete"),
        identity(ALICE),
        synced(ALICE),
    ]
    shown = [line for line in page("events.md").splitlines() if line.startswith('{"type"')]
    for event in [*events, *(json.loads(value) for _, value in released), *map(json.loads, shown)]:
        validator.validate(event)
    seen = {(each["type"], name) for each in events for name in each[each["type"]]}
    assert seen == {(kind, name) for kind in kinds for name in schema["$defs"][kind]["properties"]}
    created = json.loads(change(ALICE, "a")[1])
    assert not validator.is_valid(created | {"record": created["record"] | {"action": "delete"}})


@pytest.mark.parametrize("language", ["node", "go", "java"])
def test_a_recipe_ends_with_the_true_records(app, language, tmp_path):
    """The topic has lz4 batches, tombstones, and an aborted transaction."""
    topic, net = app.topic("events"), app.simulator.network
    producer = Producer({"bootstrap.servers": app.broker, "transactional.id": topic + language})
    producer.list_topics(topic, 60)
    producer.init_transactions(60)
    producer.begin_transaction()
    key, value = change(ALICE, "aborted")
    for partition in (0, 1):
        producer.produce(topic, value, key, partition)
    producer.flush(60)
    producer.abort_transaction(60)
    for did in net.dids[:12]:
        net.create(did)
    truth = {
        f"at://{did}/{path}": cid
        for (did, records) in app.wait_for_truth().records.items()
        for path, (cid, _) in records.items()
    }

    if language == "node":
        recipe = node(tmp_path, "node-example", EXAMPLES / "node/consume.mjs", app.broker, topic)
    elif language == "go":
        build = [program("go"), "build", "-buildvcs=false", "-o", tmp_path / "consume"]
        subprocess.run(build, cwd=EXAMPLES / "go", check=True)
        recipe = Program(tmp_path, tmp_path / "consume", app.broker, topic)
    else:
        jars = os.pathsep.join(map(str, kafka_classpath()))
        source = EXAMPLES / "java/Consume.java"
        recipe = Program(tmp_path, find_java(), "-cp", jars, source, app.broker, topic)

    def copy():
        records = {}
        for action, uri, *cid in map(str.split, recipe.lines()):
            if action == "put":
                records[uri] = cid[0]
            elif action == "delete":
                records.pop(uri, None)
        return records

    with recipe:
        app.wait_for(lambda: copy() == truth, what="the recipe's copy")


def test_the_published_clients_and_the_bot_miss_nothing_across_a_restart(app, tmp_path):
    net, gateway = app.simulator.network, app.worker("gateway")
    did, url = net.dids[3], app.url.replace("http", "ws")
    script, bot_script = (
        ROOT / "tests/tools/jetstream-clients/listen.mjs",
        EXAMPLES / "node/bot.mjs",
    )
    assert bot_script.read_text() in page("subscribe.md")
    with ExitStack() as running:
        clients = [
            running.enter_context(node(tmp_path, "jetstream-clients", script, name, url, POST))
            for name in ("skyware", "atcute")
        ]
        bot = running.enter_context(node(tmp_path, "node-example", bot_script, f"{url}/subscribe"))

        def printed(client, kind):
            lines = list(map(json.loads, client.lines()))
            assert not [line for line in lines if "error" in line]
            return [line[kind] for line in lines if kind in line]

        def got(client):
            events = [each for each in printed(client, "event") if each["did"] == did]
            return {change_of(each)[3:] or each["kind"] for each in events}

        def post():
            path = net.create(did, POST, {"$type": POST, "text": "A heron!"})
            return path.partition("/")[2]

        def wait_for(expected, rkeys):
            for client in clients:
                app.wait_for(lambda client=client: got(client) >= expected, what="the events")
            links = {f"https://bsky.app/profile/{did}/post/{rkey}" for rkey in rkeys}
            app.wait_for(lambda: set(bot.lines()) - {"Watching for herons"} == links, what="herons")

        app.wait_for(lambda: all(each.lines() for each in (*clients, bot)), what="open sockets")
        first = post()
        wait_for({(first, "create")}, [first])
        gateway.kill()
        second, unwanted = post(), net.create(did, "com.example.note").partition("/")[2]
        net.update(did, f"{POST}/{first}")
        net.delete(did, f"{POST}/{second}")
        net.change_handle(did)
        app.wait_for_truth()
        net.deactivate(did)
        app.wait_for_truth()
        gateway.start()
        missed = {(second, "create"), (first, "update"), (second, "delete"), "identity", "account"}
        wait_for(missed, [first, second])
        for client in clients:
            assert len(printed(client, "open")) == 2
            assert (unwanted, "create") not in got(client)
    net.activate(did)
    app.wait_for_truth()


async def keep_reading(client):
    while True:
        await client.read()


async def roam(clients, gateways, cursor, events, connections):
    """Connect to any gateway, read for up to a second, leave, and do it again."""
    random = Random(16)
    while True:
        gateway = random.choice(gateways)
        try:
            client = await clients.connect(gateway, cursor=cursor)
        except (aiohttp.ClientError, OSError):
            await asyncio.sleep(0.1)
            continue
        connections[gateway.name] += 1
        try:
            async with asyncio.timeout(random.uniform(0.02, 1)):
                while True:
                    events.extend(await client.read())
                    cursor = max(cursor, events[-1]["time_us"])
        except (TimeoutError, aiohttp.WSMessageTypeError):
            assert rises(client.events)
        await client.socket.close()


async def test_a_client_that_keeps_reconnecting_has_all_that_one_which_stayed_has(app):
    gateways = [app.worker("gateway", number) for number in range(2)]
    roaming, connections = [], Counter()

    async def until(condition, what):
        await asyncio.to_thread(app.wait_for, condition, 180, what)

    async def more_events():
        goal = len(staying.events) + 100
        await until(lambda: len(staying.events) > goal, "more events")

    await until(lambda: all(each.answers() for each in gateways), "both gateways")
    async with Clients() as clients, asyncio.TaskGroup() as tasks:
        staying = await clients.connect(gateways[0])
        before = len(await asyncio.to_thread(app.read, "events"))
        app.simulator.traffic.set_rate(50)
        (first,) = await staying.read()
        work = [
            tasks.create_task(keep_reading(staying)),
            tasks.create_task(roam(clients, gateways, first["time_us"], roaming, connections)),
        ]
        for victims in (["repos"], ["firehose", "gateway"], ["repos"]):
            await more_events()
            for role in victims:
                worker = gateways[1] if role == "gateway" else app.worker(role)
                worker.kill()
                worker.start()
        await more_events()
        app.simulator.traffic.set_rate(0)
        await asyncio.to_thread(app.wait_for_truth)

        stored = [each.json() for each in app.read("events")[before:] if each.value]
        changes = {
            (each["did"], each["rev"], each["collection"], each["rkey"], each["action"])
            for each in (event["record"] for event in stored if event["type"] == "record")
            if each["live"] or each.get("repair")
        }

        def had(events):
            return set(map(change_of, list(events)))

        await until(lambda: had(staying.events) >= changes, "every change of the topic")
        await until(lambda: had(roaming) >= had(staying.events), "the roaming client")
        for task in work:
            task.cancel()
    assert len(changes) > 300
    assert min(connections[each.name] for each in gateways) > 1
    assert rises(staying.events)
    assert len(had(staying.events)) == len(staying.events)
    for did in {each["did"] for each in staying.events}:
        wanted = [change_of(each) for each in staying.events if each["did"] == did]
        firsts = dict.fromkeys(change_of(each) for each in roaming if each["did"] == did)
        assert [each for each in firsts if each in wanted] == wanted
