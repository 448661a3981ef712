"""The configuration's store and the commands, on real Kafka."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.broker.ports import free_port
from streams.messages import Configure, ResyncAll, Track, decode
from streams.runtime.api.step import partition_for
from streams.runtime.cluster.control import ConfigUpdate, Control, config_in, revised
from streams.runtime.errors import BrokerUnreachable, TopicsUnfit
from streams.runtime.kafka import provision
from streams.scope import Activity, Config, Mode, Scope
from streams.settings import Settings
from tests.support.kafka import read_topic
from tests.support.waiting import wait_until

COUNTS = {"firehose": 1, "hosts": 2, "identity": 1, "repos": 3}


@pytest.fixture(scope="module")
def settings(kafka, module_prefix):
    settings = Settings(broker=kafka, topic_prefix=module_prefix, partitions=COUNTS)
    asyncio.run(provision.apply(settings))
    return settings


def read(settings, topic):
    return read_topic(settings.broker, settings.topic_prefix + topic)


def with_source(name):
    return lambda config: config.model_copy(
        update={"sources": (*config.sources, f"https://{name}.test")}
    )


def test_the_scope_has_a_new_version_only_when_it_changed():
    first = revised(Config(), Config(scope=Scope(mode=Mode.FULL)))
    paused = revised(first, first.model_copy(update={"paused": frozenset({Activity.CRAWL})}))
    manual = revised(paused, paused.model_copy(update={"scope": Scope()}))
    assert [(c.version, c.scope.version) for c in (first, paused, manual)] == [
        (1, 1),
        (2, 1),
        (3, 3),
    ]
    assert revised(manual, manual.model_copy(update={"version": 9})) is manual


async def test_a_change_is_stored_and_reaches_every_partition_of_every_role(settings):
    async with Control(settings) as control, Control(settings) as other:
        before = await other.config()
        changed = await control.change(with_source("a"))
        assert changed.version == before.version + 1
        assert await control.config() == await other.config() == changed
    order = Configure(config=changed).encode()
    for role, count in COUNTS.items():
        await asyncio.to_thread(
            wait_until,
            lambda role=role, count=count: (
                sorted(
                    each.partition
                    for each in read(settings, f"{role}-commands")
                    if each.value == order
                )
                == list(range(count))
            ),
        )


async def test_an_edit_that_changes_nothing_or_raises_writes_nothing(settings):
    async with Control(settings) as control:
        current = await control.change(with_source("b"))
        stored = len(read(settings, "config"))
        assert await control.change(lambda config: config) == current
        with pytest.raises(ZeroDivisionError):
            await control.change(lambda _: 1 / 0)
    assert len(read(settings, "config")) == stored


async def test_changers_at_once_lose_none_of_each_others_changes(settings):
    async def change(name):
        async with Control(settings) as control:
            return await control.change(with_source(name))

    changed = await asyncio.gather(*map(change, "wxyz"))
    latest = max(changed, key=lambda config: config.version)
    assert len({config.version for config in changed}) == 4
    assert {f"https://{name}.test" for name in "wxyz"} <= set(latest.sources)


async def test_a_changer_overtaken_after_reading_starts_over(settings):
    async def overtake():
        async with Control(settings) as rival:
            await rival.change(with_source("rival"))

    seen = []

    def edit(config):
        seen.append(config)
        if len(seen) == 1:
            with ThreadPoolExecutor() as pool:
                pool.submit(asyncio.run, overtake()).result()
        return with_source("slow")(config)

    async with Control(settings) as control:
        changed = await control.change(edit)
    assert changed.sources[-2:] == ("https://rival.test", "https://slow.test")
    assert changed.version == seen[0].version + 2


async def test_documents_are_written_and_deleted_with_the_configuration(settings):
    def plan(name, value):
        return lambda documents: ConfigUpdate(
            with_source(name)(config_in(documents)), {"note": value}
        )

    async with Control(settings) as control:
        await control.transact(plan("c", b"1"))
        assert (await control.documents())["note"] == b"1"
        await control.transact(plan("d", None))
        assert "note" not in await control.documents()


async def test_commands_go_by_key_or_to_every_partition(settings):
    dids = [f"did:plc:{number}" for number in range(12)]
    async with Control(settings) as control:
        await control.send("repos", [(did, Track(did=did)) for did in dids])
        await control.broadcast("repos", ResyncAll())
    records = read(settings, "repos-commands")
    placed = {decode(each.value, Track).did: each.partition for each in records if each.key}
    assert placed == {did: partition_for(did, 3) for did in dids}
    assert sorted(e.partition for e in records if e.value == ResyncAll().encode()) == [0, 1, 2]


async def test_a_missing_topic_and_a_missing_broker_are_named(kafka, prefix):
    async with Control(Settings(broker=kafka, topic_prefix=prefix)) as control:
        with pytest.raises(TopicsUnfit, match=f"{prefix}config does not exist"):
            await control.config()
    async with Control(Settings(broker=f"127.0.0.1:{free_port()}")) as control:
        with pytest.raises(BrokerUnreachable):
            await control.change(lambda config: config)
