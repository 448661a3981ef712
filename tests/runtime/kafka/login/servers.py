"""A token server, and a broker that takes its tokens under certificates such as Strimzi issued."""

import base64
import datetime
import ipaddress
import json
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from confluent_kafka import admin as kafka
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.broker.server import Broker
from tests.support.kafka import admin
from tests.support.kafka_servers import PATIENT

CLIENT, SECRET = "stand:pipe", "a secret + 100% more"
SCOPE = "kafka"
HOST = "::1" if socket.has_dualstack_ipv6() else "127.0.0.1"
SCRAM_SESSION = 2  # seconds
_MODULES = "org.apache.kafka.common.security"


def certify(folder, name, issuer=None, host=None):
    """Write NAME.crt, and NAME.pem with the key too. With no host, it is an authority.

    None has a key identifier or a key usage, which strict checking demands.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name},O=io.strimzi")
    signer, signer_name = issuer or (key, subject)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    ).add_extension(x509.BasicConstraints(ca=not host, path_length=None), True)
    if host:
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
        builder = builder.add_extension(names, False)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(signer, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.crt").write_bytes(certificate)
    (folder / f"{name}.pem").write_bytes(secret + certificate)
    return key, subject


def jwt(life, scope=SCOPE):
    """An unsigned token, whose dates and scope Kafka's own validator checks."""
    now = time.time()
    claims = {"sub": "standpipe", "iat": now - 60, "exp": now + life, "scope": scope}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        login = tuple(map(unquote_plus, basic.decode().split(":")))
        status, body = self.server.answer(self.path, form, login)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """The client credentials grant of RFC 6749. `forced` is a status and body to answer with."""

    def __init__(self, life=300, certificate=None):
        super().__init__(("127.0.0.1", 0), _Endpoint)
        self.life, self.forced, self.assertion = life, None, None
        self.issued = 0
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}/token"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def login(self):
        return {
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_token_url": self.url,
            "sasl_username": CLIENT,
            "sasl_password": SECRET,
            "sasl_scope": SCOPE,
        }

    def answer(self, path, form, login):
        if self.forced or path != "/token":
            return self.forced or (404, b"<h1>Not found</h1>")
        if form["grant_type"] != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        asserted = {
            "client_id": CLIENT,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": self.assertion,
        }
        if login != (CLIENT, SECRET) and not asserted.items() <= form.items():
            return 401, {"error": "invalid_client", "error_description": "Unknown\nclient"}
        self.issued += 1
        token = jwt(self.life, form.get("scope", "nothing"))
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.life}


class TokenBroker(Broker):
    """Ends a session when its token expires, and a SCRAM session after `SCRAM_SESSION`.

    Its TLS listeners are on IPv6 where the machine has that. MISNAMED shows a certificate for
    another host, and MISSIGNED one that was signed by a certificate which is no authority.
    """

    def __init__(self, folder):
        authority = certify(folder, "authority")
        certify(folder, "stranger")
        leaf = certify(folder, "secure", authority, HOST)
        certify(folder, "misnamed", authority, "127.0.0.2")
        certify(folder, "missigned", leaf, HOST)
        with (folder / "missigned.pem").open("ab") as chain:
            chain.write((folder / "secure.crt").read_bytes())
        self.authority = folder / "authority.crt"
        listeners = {"SECURE": "SASL_SSL", "MISNAMED": "SSL", "MISSIGNED": "SSL"}
        properties = {
            **PATIENT,
            "sasl.enabled.mechanisms": "OAUTHBEARER,SCRAM-SHA-512",
            "listener.name.secure.oauthbearer.connections.max.reauth.ms": "3600000",
            "listener.name.secure.oauthbearer.sasl.jaas.config": (
                f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
                f'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}";'
            ),
            "listener.name.secure.scram-sha-512.connections.max.reauth.ms": f"{SCRAM_SESSION}000",
            "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                f"{_MODULES}.scram.ScramLoginModule required;"
            ),
        }
        for name in map(str.lower, listeners):
            properties[f"listener.name.{name}.ssl.keystore.type"] = "PEM"
            properties[f"listener.name.{name}.ssl.keystore.location"] = f"{folder}/{name}.pem"
        super().__init__(folder / "kafka", listeners=listeners, properties=properties)

    def address(self, listener):
        plain = super().address(listener)
        if listener in ("CLIENT", "CONTROLLER") or ":" not in HOST:
            return plain
        return f"[{HOST}]:{plain.rpartition(':')[2]}"

    def _spawn(self, argv):
        return super()._spawn([word for word in argv if "preferIPv4Stack" not in word])

    def reach(self, listener="SECURE"):
        return {"broker": self.address(listener), "broker_ca_file": self.authority}

    def scram_login(self):
        info = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
        client = admin(self.bootstrap)
        user = kafka.UserScramCredentialUpsertion("scram", info, SECRET.encode())
        client.alter_user_scram_credentials([user])["scram"].result(60)
        return {
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_username": "scram",
            "sasl_password": SECRET,
        }
