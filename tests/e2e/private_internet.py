"""A simulated network under its own names: an authority, a name server and TLS, on loopback.

A process joins it by two standard variables. `SSL_CERT_FILE` names the authority. `PYTHONPATH`
names a `sitecustomize` that stands in for /etc/resolv.conf and for the right to listen on port 443.
"""

import asyncio
import os
import re
import ssl
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.simulator.serving.listener import HostListener, reserve

_PEM = serialization.Encoding.PEM
_SITECUSTOMIZE = """
import socket

import dns.resolver

system_getaddrinfo = socket.getaddrinfo


def read_resolv_conf(resolver, _):
    resolver.port = {dns_port}
    resolver.nameservers = ["127.0.0.1"]


def getaddrinfo(host, port, *more, **named):
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        try:
            host = dns.resolver.resolve(host + ".", "A")[0].address
        except dns.exception.DNSException:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known") from None
    return system_getaddrinfo(host, {tls_port} if port == 443 else port, *more, **named)


dns.resolver.BaseResolver.read_resolv_conf = read_resolv_conf
socket.getaddrinfo = getaddrinfo
"""


class Authority:
    """Signs servers' certificates. Clients trust the file `certificate`."""

    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = folder / "authority.pem"
        own = self._sign("authority", self._key, x509.BasicConstraints(ca=True, path_length=0))
        self.certificate.write_bytes(own)

    def server_context(self, *names):
        key = ec.generate_private_key(ec.SECP256R1())
        signed = self._sign("server", key, x509.SubjectAlternativeName(map(x509.DNSName, names)))
        secret = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path = self._folder / "server.pem"
        path.write_bytes(signed + secret)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context

    def _sign(self, subject, key, extension):
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(_PEM)
        )


async def pipe(reader, writer, port, first=b""):
    """Join a connection to a port of loopback, until either side ends."""

    async def copy(source, sink):
        with suppress(OSError):
            while chunk := await source.read(1 << 16):
                sink.write(chunk)
                await sink.drain()
        sink.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    far_writer.write(first)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class NameServer(asyncio.DatagramProtocol):
    """Knows `records`, a map of name and type to text, and no other name."""

    def __init__(self, records):
        self.records = records
        self.asked = set()

    def connection_made(self, transport):
        self._transport = transport

    def datagram_received(self, data, address):
        reply = dns.message.make_response(dns.message.from_wire(data))
        question = reply.question[0]
        name = question.name.to_text(omit_final_dot=True)
        kind = dns.rdatatype.to_text(question.rdtype)
        self.asked.add((name, kind))
        if text := self.records.get((name, kind)):
            reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", kind, text))
        elif not any(name == known for known, _ in self.records):
            reply.set_rcode(dns.rcode.NXDOMAIN)
        self._transport.sendto(reply.to_wire(), address)


@asynccontextmanager
async def private_internet(net, folder, records):
    """Serve `net`, with a certificate for *.sim.test. Yields the variables and the name server."""
    ports = {}

    async def front(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            name = re.search(rb"(?i)\nhost: (\S+)", head)[1].decode()
            if name in ports:
                await pipe(reader, writer, ports[name], head)
            else:  # the site of a handle or of a did:web
                answer = net.answer(f"https://{name}{head.split()[1].decode()}")
                writer.write(b"HTTP/1.0 %d -\r\n\r\n%b" % (answer.status, answer.body))
        writer.close()

    async with AsyncExitStack() as stack:
        for host in net.servers:
            reserved = reserve("127.0.0.1", 0)
            ports[host.hostname] = reserved.getsockname()[1]
            listener = HostListener(net, host, reserved, 30, None)
            await listener.set_down(False)
            stack.callback(listener.close)
        authority = Authority(folder)
        context = authority.server_context("*.sim.test")
        tls = await asyncio.start_server(front, "127.0.0.1", 0, ssl=context)
        stack.callback(tls.close)
        names = NameServer({(name, "A"): "127.0.0.1" for name in ports} | records)
        udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: names, local_addr=("127.0.0.1", 0)
        )
        stack.callback(udp.close)
        (site := folder / "site").mkdir()
        (site / "sitecustomize.py").write_text(
            _SITECUSTOMIZE.format(
                dns_port=udp.get_extra_info("sockname")[1], tls_port=tls.sockets[0].getsockname()[1]
            )
        )
        paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        variables = {"SSL_CERT_FILE": str(authority.certificate), "PYTHONPATH": paths}
        yield variables | {"no_proxy": ".test"}, names
