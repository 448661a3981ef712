"""Where an OAUTHBEARER token comes from: a file, an OAuth 2.0 token server, or AWS's signer.

`issue` blocks. It raises `BrokerUnreachable` for what may pass by itself, and another
`ConfigurationError` for what will not. No message holds a token or a secret.
"""

import re
import ssl
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote_plus

import httpx
import msgspec
from pydantic import SecretStr

from streams.logs import printable
from streams.runtime.errors import BrokerUnreachable, ConfigurationError, LoginRefused
from streams.runtime.kafka.login import tls
from streams.settings import KafkaSettings

TIMEOUT = 5
_BEARER = re.compile(r"[!-~]+")
_JWT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"  # RFC 7523


@dataclass(frozen=True)
class BearerToken:
    value: str = field(repr=False)
    life: float  # seconds for which it may be used again


class Issuer(Protocol):
    """Equal issuers give equal logins, and are hashable."""

    def issue(self) -> BearerToken: ...

    def refusal(self) -> str:
        """What a broker refused when it refused this token, and the remedy."""


def of(settings: KafkaSettings) -> Issuer | None:
    """The issuer that the settings name, if any."""
    file = TokenFile(settings.sasl_token_file) if settings.sasl_token_file else None
    if settings.sasl_aws_region:
        return MskSigner(settings.sasl_aws_region)
    if settings.sasl_token_url:
        return TokenServer(
            settings.sasl_token_url,
            settings.sasl_username or "",
            file or settings.sasl_password or SecretStr(""),
            settings.sasl_scope,
            settings.broker_ca_file,
        )
    return file


@dataclass(frozen=True)
class TokenFile:
    """Read for each login, since whoever writes it, such as a kubelet, replaces it unannounced."""

    path: Path

    def issue(self) -> BearerToken:
        named = f"--sasl-token-file {self.path}"
        try:
            text = self.path.read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            raise LoginRefused(f"Cannot read {named} ({error.strerror}): check the path.") from None
        if not _BEARER.fullmatch(text):
            raise LoginRefused(f"There is no token in {named}: it must hold one, and nothing else.")
        return BearerToken(text, 0)

    def refusal(self) -> str:
        return (
            f"the token in {self.path}: check that it is renewed before it expires, and that the "
            "broker expects its issuer and audience"
        )


class _TokenResponse(msgspec.Struct):
    """RFC 6749, 5.1 and 5.2."""

    access_token: str = ""
    expires_in: float = 60  # a server need not say
    error: str = ""
    error_description: str = ""


@dataclass(frozen=True)
class TokenServer:
    """The client credentials grant. The client's proof is a secret, or a token in a file."""

    url: str
    client_id: str
    proof: SecretStr | TokenFile
    scope: str | None
    authority: Path | None

    def issue(self) -> BearerToken:
        response = self._post()
        try:
            answer = msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
        except (msgspec.DecodeError, ValueError):
            answer = _TokenResponse()
        status = response.status_code
        if status == 200 and _BEARER.fullmatch(answer.access_token):
            return BearerToken(answer.access_token, answer.expires_in)
        server = f"The token server at {self.url}"
        if status >= 500 or status in (408, 429):
            raise BrokerUnreachable(f"{server} answered {status}: check that it works.")
        if answer.error or status == 401:
            why = ": ".join(filter(None, (answer.error, answer.error_description))) or str(status)
            proof = "--sasl-token-file" if isinstance(self.proof, TokenFile) else "--sasl-password"
            raise LoginRefused(
                f"{server} refused the client {self.client_id!r} ({printable(why[:200])}): "
                f"check --sasl-username, {proof} and --sasl-scope."
            )
        raise LoginRefused(
            f"{server} answered {status} with no token: --sasl-token-url must be the "
            "`token_endpoint` in the provider's /.well-known/openid-configuration."
        )

    def refusal(self) -> str:
        return (
            f"the token from {self.url}: check --sasl-scope and --sasl-extension, and that the "
            "broker expects the token's issuer and audience"
        )

    def _post(self) -> httpx.Response:
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        basic = None
        if isinstance(self.proof, TokenFile):
            form |= {
                "client_id": self.client_id,
                "client_assertion_type": _JWT_ASSERTION,
                "client_assertion": self.proof.issue().value,
            }
        else:  # RFC 6749, 2.3.1 has both encoded as in a form
            basic = quote_plus(self.client_id), quote_plus(self.proof.get_secret_value())
        trust = tls.for_token_server(self.authority)
        try:
            return httpx.post(self.url, data=form, auth=basic, verify=trust, timeout=TIMEOUT)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if untrusted := _certificate_error(error):
                raise LoginRefused(
                    f"Cannot trust the token server at {self.url} ({untrusted.verify_message}): "
                    "add its authority to --broker-ca-file, or name it in SSL_CERT_FILE."
                ) from None
            raise BrokerUnreachable(
                f"Cannot reach the token server at {self.url} ({str(error) or 'no answer'}): "
                "check that it runs, and --sasl-token-url."
            ) from None


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return _certificate_error(error.__cause__ or error.__context__)


@dataclass(frozen=True)
class MskSigner:
    """IAM for Amazon MSK, with the credentials that AWS's own library finds."""

    region: str

    def issue(self) -> BearerToken:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as Signer
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise ConfigurationError(
                "--sasl-aws-region needs AWS's signer: install Standpipe with the extra `msk`, "
                "as in `pip install '.[msk]'`."
            ) from None
        try:
            value, expires_ms = Signer.generate_auth_token_from_credentials_provider(
                self.region, _aws_credentials()
            )
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            raise LoginRefused(
                f"Cannot sign in to MSK ({printable(str(error))}): give this process an IAM role, "
                "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        return BearerToken(value, expires_ms / 1000 - time.time())

    def refusal(self) -> str:
        return (
            f"the IAM login for {self.region}: check --sasl-aws-region, and that the role's policy "
            "allows kafka-cluster:Connect"
        )


@cache
def _aws_credentials() -> Any:
    """Found once, after which they refresh themselves.

    Each new search would assume a role under a new session name, and Kafka lets no connection
    change its principal.
    """
    from botocore.credentials import CredentialProvider
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    if (found := Session().get_credentials()) is None:
        raise NoCredentialsError

    class Found(CredentialProvider):  # type: ignore[misc]
        def load(self) -> Any:
            return found.get_frozen_credentials()

    return Found()
