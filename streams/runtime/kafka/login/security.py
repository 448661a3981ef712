"""The settings for TLS and SASL, as the options of an aiokafka client."""

from typing import Any

from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka.login import issuers, sessions, tls, tokens
from streams.settings import KafkaSettings


def options(settings: KafkaSettings) -> dict[str, Any]:
    """What every client and every single connection takes."""
    encrypted = (
        settings.broker_tls
        or settings.broker_ca_file
        or settings.broker_cert_file
        or settings.sasl_aws_region  # MSK offers IAM over nothing else
    )
    protocol = "SSL" if encrypted else "PLAINTEXT"
    sasl = _sasl(settings)
    return {
        "security_protocol": f"SASL_{protocol}" if sasl else protocol,
        "ssl_context": tls.for_broker(settings) if encrypted else None,
        **sasl,
    }


def _sasl(settings: KafkaSettings) -> dict[str, Any]:
    if issuer := issuers.of(settings):
        if settings.sasl_mechanism != "OAUTHBEARER":
            raise ConfigurationError("A login by token needs --sasl-mechanism OAUTHBEARER.")
        login: dict[str, Any] = {
            "sasl_oauth_token_provider": tokens.supply(issuer, settings.sasl_extension)
        }
    elif settings.sasl_mechanism and settings.sasl_password:
        login = {
            "sasl_plain_username": settings.sasl_username,
            "sasl_plain_password": settings.sasl_password.get_secret_value(),
        }
    else:
        return {}
    sessions.renew_them()
    return {"sasl_mechanism": settings.sasl_mechanism, **login}
