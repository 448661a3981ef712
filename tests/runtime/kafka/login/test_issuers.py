"""Getting a token, from a real HTTP server, a file and AWS's signer."""

import base64
import hashlib
import hmac
import sys
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest

from streams.broker.ports import free_port
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, LoginRefused
from streams.runtime.kafka.login import issuers, security
from streams.settings import KafkaSettings
from tests.runtime.kafka.login.servers import SECRET, Provider, certify


def issue(**settings):
    return issuers.of(KafkaSettings(**settings)).issue()


def test_the_client_proves_itself_by_its_secret_or_by_a_token_in_a_file(provider, tmp_path):
    assert issue(**provider.login()).life == 300
    provider.assertion = "projected"
    (tmp_path / "token").write_text("projected")
    by_file = {"sasl_password": None, "sasl_token_file": tmp_path / "token"}
    assert issue(**provider.login() | by_file).life == 300


@pytest.mark.parametrize(("more", "life"), [({"expires_in": "3599"}, 3599), ({}, 60)])
def test_a_life_may_come_as_text_or_not_at_all(provider, more, life):
    provider.forced = 200, {"access_token": "abc", **more}
    assert issue(**provider.login()) == issuers.BearerToken("abc", life)


@pytest.mark.parametrize(
    ("forced", "error", "words"),
    [
        ((503, b"busy"), BrokerUnreachable, "answered 503: check that it works"),
        ((400, {"error": "invalid_scope"}), LoginRefused, r"\(invalid_scope\).*--sasl-scope"),
        ((200, b"<html>\xff"), LoginRefused, "must be the `token_endpoint`"),
        ((200, {"access_token": "a\x01b=c"}), LoginRefused, "with no token"),
        ((302, b""), LoginRefused, "answered 302 with no token"),
    ],
)
def test_a_failing_token_server_is_named_with_the_remedy(provider, forced, error, words):
    provider.forced = forced
    with pytest.raises(error, match=f"{provider.url}.*{words}"):
        issue(**provider.login())


def test_a_wrong_secret_and_a_closed_port_are_told_apart(provider):
    with pytest.raises(LoginRefused, match=r"invalid_client: Unknown\\nclient.*password") as raised:
        issue(**provider.login() | {"sasl_password": f"not {SECRET}"})
    assert SECRET not in str(raised.value)
    closed = f"http://127.0.0.1:{free_port()}/token"
    with pytest.raises(BrokerUnreachable, match=f"Cannot reach the token server at {closed}"):
        issue(**provider.login() | {"sasl_token_url": closed})


def test_a_token_server_may_be_signed_by_the_brokers_authority(tmp_path):
    certify(tmp_path, "server", certify(tmp_path, "authority"), "127.0.0.1")
    with Provider(certificate=tmp_path / "server.pem") as provider:
        assert issue(**provider.login(), broker_ca_file=tmp_path / "authority.crt").value
        with pytest.raises(LoginRefused, match=r"Cannot trust the token server.*SSL_CERT_FILE"):
            issue(**provider.login())


def test_a_token_file_reads_as_people_save_it_and_a_bad_one_is_named(tmp_path):
    file = tmp_path / "token"
    settings = {"sasl_mechanism": "OAUTHBEARER", "sasl_token_file": file}
    with pytest.raises(LoginRefused, match=f"Cannot read --sasl-token-file {file}"):
        issue(**settings)
    for encoding in ("utf-8", "utf-8-sig"):
        file.write_text(" a.b.c\r\n\r\n", encoding)
        assert issue(**settings).value == "a.b.c"
    for wrong in (b"", b"Bearer a.b.c", b"\xff\xfea\0"):
        file.write_bytes(wrong)
        with pytest.raises(LoginRefused, match="There is no token in"):
            issue(**settings)


def test_the_msk_token_is_a_url_signed_as_signature_version_4_says(aws):
    token = issue(**aws)
    assert 800 < token.life <= 900
    url = urlsplit(base64.urlsafe_b64decode(token.value + "==").decode())
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    assert query["Action"] == "kafka-cluster:Connect"
    scope = f"{query['X-Amz-Date'][:8]}/eu-west-1/kafka-cluster/aws4_request"
    assert query["X-Amz-Credential"] == f"AKIDEXAMPLE/{scope}"

    ordered = urlencode(sorted(query.items()), quote_via=quote)
    request = f"GET\n/\n{ordered}\nhost:{url.netloc}\n\nhost\n{hashlib.sha256().hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = b"AWS4made up"
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    assert signature == key.hex()
    assert security.options(KafkaSettings(**aws))["security_protocol"] == "SASL_SSL"


def test_msk_without_credentials_or_without_the_extra_says_what_to_do(aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(LoginRefused, match=r"Unable to locate credentials.*an IAM role"):
        issue(**aws)
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(ConfigurationError, match="the extra `msk`"):
        issue(**aws)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "one source of tokens"),
        ({"sasl_token_file": "a", "sasl_aws_region": "eu-west-1"}, "one source of tokens"),
        ({"sasl_token_url": "http://127.0.0.1/", "sasl_username": "a"}, "either its secret"),
        ({"sasl_token_url": "http://a:b@127.0.0.1/"}, "sasl_token_url"),
        ({"sasl_token_file": "a", "sasl_extension": "a=b\x01c=d"}, "sasl_extension"),
        ({"sasl_token_file": "a", "sasl_mechanism": None}, "needs --sasl-mechanism OAUTHBEARER"),
    ],
)
def test_settings_that_make_no_login_are_refused(settings, words):
    with pytest.raises((ValueError, ConfigurationError), match=words):
        security.options(KafkaSettings(**{"sasl_mechanism": "OAUTHBEARER"} | settings))
