import os

import pytest

from streams.runtime.kafka.login import issuers, tokens
from tests.runtime.kafka.login.servers import Provider


@pytest.fixture(autouse=True)
def no_earlier_tokens(monkeypatch):
    monkeypatch.setattr(tokens, "_SUPPLIES", {})


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def aws(monkeypatch):
    """Made-up keys, and no other place where AWS's library could look for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made up")
    issuers._aws_credentials.cache_clear()
    yield {"sasl_mechanism": "OAUTHBEARER", "sasl_aws_region": "eu-west-1"}
    issuers._aws_credentials.cache_clear()
