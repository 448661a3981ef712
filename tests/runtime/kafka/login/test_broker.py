"""Private authorities, tokens and expiring sessions, against a real broker."""

import asyncio
import json
import ssl
import time

import pytest
from aiokafka.protocol.metadata import MetadataRequest

from streams import client
from streams.runtime.errors import BrokerUnreachable, LoginRefused
from streams.runtime.kafka import clients
from streams.settings import KafkaSettings
from streams.simulator.server import Simulator
from tests.runtime.kafka.login.servers import SCRAM_SESSION, TokenBroker, jwt
from tests.support.instance import Instance

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = TokenBroker(tmp_path_factory.mktemp("tokens"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def strict(monkeypatch):
    """Python 3.13's defaults, on whichever Python this is."""
    lenient = ssl.create_default_context

    def create(*arguments, **options):
        context = lenient(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create)


async def connect(**settings):
    async with clients.admin(KafkaSettings(**settings)) as admin:
        return await admin.describe_cluster()


async def test_an_authority_that_strict_checks_refuse_is_trusted(broker, provider, strict):
    host, port = clients.address(broker.address("SECURE"))
    with pytest.raises(ssl.SSLCertVerificationError, match="Missing Authority Key Identifier"):
        await asyncio.open_connection(
            host, port, ssl=ssl.create_default_context(cafile=broker.authority)
        )
    assert (await connect(**broker.reach(), **provider.login()))["brokers"]


async def test_names_and_chains_are_still_checked(broker, strict):
    stranger = {"broker_ca_file": broker.authority.with_name("stranger.crt")}
    for settings, why in [
        (broker.reach("MISNAMED"), "IP address mismatch"),
        (broker.reach("MISSIGNED"), "invalid CA certificate"),
        (broker.reach() | stranger, "unable to get local issuer"),
    ]:
        with pytest.raises(LoginRefused, match=f"Cannot trust .*{why}"):
            await connect(**settings)


async def test_each_way_of_getting_a_token_wrong_is_told_apart(broker, provider, aws, tmp_path):
    (tmp_path / "token").write_text(jwt(-10))
    expired = {"sasl_mechanism": "OAUTHBEARER", "sasl_token_file": tmp_path / "token"}
    for login, words in [
        (provider.login() | {"sasl_password": "wrong"}, "token server .* refused the client"),
        (provider.login() | {"sasl_scope": "mail"}, "insufficient_scope.* check --sasl-scope"),
        (expired, "invalid_token.* renewed before it expires"),
        (aws, "invalid_token.* allows kafka-cluster:Connect"),  # only MSK takes these
    ]:
        with pytest.raises(LoginRefused, match=words):
            await connect(**broker.reach(), **login)
    provider.forced = 503, b""
    with pytest.raises(BrokerUnreachable, match=f"{provider.url} answered 503"):
        await connect(**broker.reach(), **provider.login())


async def test_one_connection_outlives_its_sessions_and_fails_no_request(
    broker, provider, tmp_path
):
    provider.life = life = 4
    file = tmp_path / "token"

    def project():
        """As a kubelet does: the name is a link, which is moved to a new file."""
        fresh = tmp_path / str(time.time_ns())
        fresh.write_text(jwt(life))
        (tmp_path / "next").symlink_to(fresh)
        (tmp_path / "next").replace(file)

    async def stays(login):
        async with clients.admin(KafkaSettings(**broker.reach(), **login)) as admin:
            connection = await admin._client._get_conn(1)
            until = time.monotonic() + 2 * max(life, SCRAM_SESSION)
            while time.monotonic() < until:
                await asyncio.gather(*(connection.send(MetadataRequest([])) for _ in range(3)))
                await asyncio.sleep(0.05)
                project()

    scram = broker.scram_login()
    project()
    by_file = {"sasl_mechanism": "OAUTHBEARER", "sasl_token_file": file}
    by_server = provider.login() | {"sasl_extension": "logicalCluster=lkc-1"}
    await asyncio.gather(*map(stays, (by_server, by_file, scram)))
    assert 2 <= provider.issued <= 5


@pytest.mark.timeout(400)
async def test_a_deployment_syncs_through_expiries_and_an_outage_of_the_token_server(
    broker, provider, tmp_path
):
    provider.life = 6
    login = provider.login() | {"broker_ca_file": broker.authority}
    secret = {"STANDPIPE_SASL_PASSWORD": login["sasl_password"]}

    class Secured(Instance):
        broker = property(lambda _: plain)  # for the tests' own reader

    def problems():
        return {each["kind"]: each for each in run.get("/admin/status")["problem_details"]}

    def write():
        for did in dids:
            simulator.network.random_write(did)

    plain, secure = broker.bootstrap, broker.address("SECURE")
    with Simulator(seed=3) as simulator:
        dids = simulator.network.populate(repos=4, records=40)
        options = {"full_network": True, "env": secret, **login}
        with Secured(tmp_path, secure, "oauth.", simulator, **options) as run:
            run.wait_for_truth()
            provider.forced = 503, b""
            run.wait_for(lambda: not run.healthy(), what="the last token to expire")
            assert f"{provider.url} answered 503" in problems()["kafka-login"]["message"]
            write()
            provider.forced = None
            run.wait_for_truth()
            run.wait_for(lambda: not problems(), what="the problems to end")
            assert f"{provider.url} answered 503" in run.log()
            assert login["sasl_password"] not in run.log() + json.dumps(run._note())
            assert run.cli("verify", dids[0]).stdout, "with the instance's login"

            async with client.subscribe(secure, group="app", topic_prefix="oauth.", **login) as new:
                until = time.monotonic() + 1.5 * provider.life
                while time.monotonic() < until:
                    write()
                    await asyncio.sleep(0.5)
                    await anext(new)
                [last] = simulator.network.populate(repos=1, records=1)
                simulator.network.random_write(last)
                while (await asyncio.wait_for(anext(new), 60)).did != last:
                    pass
