"""A broker with TLS, mutual TLS, SASL and ACLs. On its plain listener a test may do anything."""

import datetime
import ipaddress

from confluent_kafka import admin as kafka
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.broker.server import Broker
from streams.runtime.kafka.acls import PRINCIPALS, acls
from tests.support.kafka import admin
from tests.support.kafka_servers import PATIENT

PASSWORD = "a password, with = signs"
_MODULES = "org.apache.kafka.common.security"
_RESOURCES = {
    "topic": kafka.ResourceType.TOPIC,
    "group": kafka.ResourceType.GROUP,
    "transactional-id": kafka.ResourceType.TRANSACTIONAL_ID,
}
_OPERATIONS = {each.name.title().replace("_", ""): each for each in kafka.AclOperation}


def _issue(folder, name, issuer=None):
    """Write NAME.crt, and NAME.pem with the key too. With no issuer, it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    day, loopback = datetime.timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    for extension, critical in [
        (x509.BasicConstraints(ca=not issuer, path_length=None), True),
        (x509.KeyUsage(True, False, False, False, False, not issuer, False, False, False), True),
        (x509.SubjectAlternativeName([loopback]), False),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ]:
        builder = builder.add_extension(extension, critical)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(signer, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.crt").write_bytes(certificate)
    (folder / f"{name}.pem").write_bytes(secret + certificate)
    return key, subject


class SecureBroker:
    """Each of `PRINCIPALS` has a SCRAM login, and just the ACLs that are listed for `prefix`."""

    def __init__(self, folder, prefix):
        self.folder, self.prefix = folder, prefix
        authority = _issue(folder, "authority")
        _issue(folder, "stranger")
        for name in ("broker", "client"):
            _issue(folder, name, authority)
        self.broker = Broker(
            folder / "kafka",
            listeners={"SECURE": "SASL_SSL", "MUTUAL": "SSL"},
            properties={
                **PATIENT,
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": str(folder / "broker.pem"),
                "ssl.truststore.type": "PEM",
                "ssl.truststore.location": str(folder / "authority.crt"),
                "listener.name.mutual.ssl.client.auth": "required",
                "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
                "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                    f"{_MODULES}.scram.ScramLoginModule required;"
                ),
                "listener.name.secure.plain.sasl.jaas.config": (
                    f'{_MODULES}.plain.PlainLoginModule required user_admin="{PASSWORD}";'
                ),
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS;User:CN=client",
            },
        )

    def __enter__(self):
        self.broker.start()
        client = admin(self.broker.bootstrap)
        scram = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
        logins = [
            kafka.UserScramCredentialUpsertion(u, scram, PASSWORD.encode()) for u in PRINCIPALS
        ]
        bindings = [
            kafka.AclBinding(
                _RESOURCES[acl.resource],
                acl.name,
                kafka.ResourcePatternType["PREFIXED" if acl.prefixed else "LITERAL"],
                f"User:{user}",
                "*",
                _OPERATIONS[operation],
                kafka.AclPermissionType.ALLOW,
            )
            for user in PRINCIPALS
            for acl in acls(user, self.prefix)
            for operation in acl.operations
        ]
        for done in client.alter_user_scram_credentials(logins).values():
            done.result(60)
        for done in client.create_acls(bindings).values():
            done.result(60)
        return self

    def __exit__(self, *_):
        self.broker.kill()

    def login(self, user):
        """The settings for SCRAM over TLS."""
        return {
            "broker": self.broker.address("SECURE"),
            "broker_tls": True,
            "broker_ca_file": self.folder / "authority.crt",
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_username": user,
            "sasl_password": PASSWORD,
        }

    def mutual(self):
        """The settings for mutual TLS."""
        return {
            "broker": self.broker.address("MUTUAL"),
            "broker_ca_file": self.folder / "authority.crt",
            "broker_cert_file": self.folder / "client.crt",
            "broker_key_file": self.folder / "client.pem",
        }
