"""Whom to trust: the system's authorities, or the user's own."""

import ssl
from pathlib import Path

from streams.runtime.errors import ConfigurationError
from streams.settings import KafkaSettings


def for_broker(settings: KafkaSettings) -> ssl.SSLContext:
    """Trusts only `--broker-ca-file` if that is given, and shows any client certificate."""
    context = _trusting(settings.broker_ca_file)
    if settings.broker_cert_file:
        try:
            context.load_cert_chain(settings.broker_cert_file, settings.broker_key_file, "")
        except OSError as error:
            files = f"--broker-cert-file {settings.broker_cert_file} or its --broker-key-file"
            raise _unreadable(files, error) from error
    return context


def for_token_server(authority: Path | None) -> ssl.SSLContext:
    """A token server may be a public one, or be signed by the broker's authority."""
    context = _trusting(authority)
    context.load_default_certs()
    return context


def _trusting(authority: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise _unreadable(f"--broker-ca-file {authority}", error) from error
    if authority:
        # Python 3.13 demands extensions, such as the Authority Key Identifier, that Strimzi and
        # keytool have left out. Signatures, dates, host names and who may sign are still checked.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        # As from 3.13 on, the file may hold an intermediate authority without its root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _unreadable(files: str, error: OSError) -> ConfigurationError:
    return ConfigurationError(f"Cannot read {files} as PEM: {error.strerror}.")
