"""Brokers that are set up wrongly, or that allow a login only so much."""

import pytest

from streams.broker.ports import free_port
from streams.broker.server import Broker
from streams.doctor import cluster
from streams.runtime.kafka import provision
from streams.runtime.kafka.acls import PRINCIPALS
from streams.settings import Settings
from tests.runtime.kafka.secure import SecureBroker
from tests.support.kafka import admin, read_topic
from tests.support.kafka_servers import PATIENT

pytestmark = pytest.mark.slow

PREFIX = "least."


async def troubles(settings, principals):
    found = await cluster.check(settings, principals)
    return {each.check: f"{each.message} {each.remedy}" for each in found if each.severity != "ok"}


async def test_each_login_passes_for_its_own_role_and_no_other(tmp_path):
    def login(user, **more):
        return Settings(**secure.login(user) | more, topic_prefix=PREFIX)

    with SecureBroker(tmp_path, PREFIX) as secure:
        await provision.apply(login("admin", partitions="repos=1,hosts=1,identity=1"))
        for principal in PRINCIPALS:
            assert await troubles(login(principal), [principal]) == {}

        lacking = await troubles(login("firehose"), ["repos"])
        assert "lacks Read on topic least.events, Write on topic least.events" in lacking["rights"]
        lacking = await troubles(login("gateway"), ["admin"])
        assert "Create on topic least.*, AlterConfigs on topic least.*" in lacking["rights"]
        assert list(await troubles(login("repos", sasl_password="wrong"), ["repos"])) == ["login"]

        assert read_topic(secure.broker.bootstrap, PREFIX + "events") == []
        client = admin(secure.broker.bootstrap)
        assert client.list_consumer_groups().result(60).valid == []


async def test_one_broker_with_kafkas_defaults_has_no_transactions(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "TRANSACTION_WAIT", 2)
    defaults = {
        "transaction.state.log.replication.factor": "3",
        "offsets.retention.minutes": "10080",
    }
    with Broker(tmp_path, properties=PATIENT | defaults) as broker:
        found = await troubles(Settings(broker=broker.bootstrap), PRINCIPALS)
    assert found.keys() == {"transactions", "offsets"}
    assert "set transaction.state.log.replication.factor=1 (it is 3)" in found["transactions"]
    assert "expire after 7 days, and deletes are kept for 30" in found["offsets"]


async def test_an_advertised_address_that_leads_nowhere_is_named(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    properties = PATIENT | {"advertised.listeners": f"CLIENT://{nowhere}"}
    with Broker(tmp_path, properties=properties) as broker:
        found = await troubles(Settings(broker=broker.bootstrap), PRINCIPALS)
    assert f"sends its clients to {nowhere}" in found["broker"]
