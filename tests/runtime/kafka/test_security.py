"""TLS, SASL and ACLs against a real broker."""

import pytest

from streams.runtime.errors import BrokerUnreachable, LoginRefused, TopicsUnfit
from streams.runtime.kafka import provision
from streams.settings import Settings
from tests.runtime.fleet import Fleet
from tests.runtime.kafka.secure import SecureBroker

pytestmark = pytest.mark.slow

PREFIX = "secure."


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure"), PREFIX) as secure:
        yield secure


def test_a_worker_runs_on_scram_over_tls_and_another_takes_over_on_mutual_tls(secure, tmp_path):
    with Fleet(tmp_path, secure.broker.bootstrap, PREFIX) as fleet:
        for settings in (secure.login("repos"), secure.mutual()):
            worker = fleet.start(**settings)
            fleet.feed(100)
            worker.wait_ready()
            fleet.assert_exact()
            assert worker.stop() == 0
        intruder = fleet.start(**secure.login("hosts"))
        assert intruder.wait() == 1
        assert intruder.log().startswith(f"This login may not join {PREFIX}repos")


async def test_plain_works_and_a_login_sees_only_its_own_prefix(secure):
    login = secure.login("admin") | {"sasl_mechanism": "PLAIN"}
    assert (await provision.plan(Settings(**login, topic_prefix=PREFIX))).counts
    with pytest.raises(TopicsUnfit, match="may not see other"):
        await provision.plan(Settings(**login, topic_prefix="other."))


async def test_each_way_of_getting_it_wrong_is_told_apart(secure):
    good = secure.login("admin")
    for settings, error, advice in [
        (good | {"sasl_password": "wrong"}, LoginRefused, "refused the SCRAM-SHA-512 login"),
        (good | {"sasl_mechanism": "SCRAM-SHA-256"}, LoginRefused, "--sasl"),
        (good | {"broker_ca_file": secure.folder / "stranger.crt"}, LoginRefused, "--broker-ca"),
        ({"broker": good["broker"]}, BrokerUnreachable, "--broker-tls"),
        (good | {"sasl_mechanism": None}, BrokerUnreachable, "SASL login"),
        (secure.mutual() | {"broker_cert_file": None}, BrokerUnreachable, "client certificate"),
    ]:
        with pytest.raises(error, match=advice):
            await provision.plan(Settings(**settings, topic_prefix=PREFIX))
