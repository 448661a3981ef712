import asyncio

import dns.asyncresolver
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest

from streams.net.handles import HandleResolver, claim_from_service
from streams.net.outcomes import Failure, Reply, Trouble
from streams.net.proxies import Proxies
from streams.net.urls import document_url
from streams.settings import Settings

ALICE, BOB = "did:plc:alice", "did:plc:bob"
DOWN = Failure("", Trouble.CONNECT, "down")
ABSENT = Reply("", 404)


class Nameserver(asyncio.DatagramProtocol):
    """Answers with the records of the type asked for; None is a failure of the server."""

    def __init__(self, records):
        self.records = records

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, address):
        query = dns.message.from_wire(data)
        response, question = dns.message.make_response(query), query.question[0]
        kind = dns.rdatatype.to_text(question.rdtype)
        if self.records is None:
            response.set_rcode(dns.rcode.SERVFAIL)
        elif kind in self.records and (kind == "TXT") == (question.name[0] == b"_atproto"):
            response.answer.append(
                dns.rrset.from_text(question.name, 60, "IN", kind, *self.records[kind])
            )
        else:
            response.set_rcode(dns.rcode.NXDOMAIN)
        self.transport.sendto(response.to_wire(), address)


class Site:
    """Stands in for the client: a handle's site is on port 443 of its own name."""

    def __init__(self, outcome):
        self.outcome = outcome
        self.proxies = Proxies()

    async def follow(self, url, **_):
        assert url == "https://alice.test/.well-known/atproto-did"
        return self.outcome


@pytest.mark.parametrize(
    ("records", "site", "did", "outage"),
    [
        ({"TXT": [f'"did={ALICE}"', '"v=spf1"']}, Reply("", 200, {}, BOB.encode()), ALICE, False),
        ({"TXT": ['"did=did:plc:" "alice"']}, DOWN, ALICE, False),
        ({"TXT": [f'"did={ALICE}"', f'"did={BOB}"']}, Reply("", 200, {}, b"did:a:b"), "", False),
        ({}, Reply("", 200, {}, f"\ufeff{ALICE}\r\n".encode()), ALICE, False),
        (None, Reply("", 200, {}, ALICE.encode()), ALICE, False),
        ({}, Reply("", 200, {}, b"<html>"), "", False),
        ({}, ABSENT, "", False),
        ({}, DOWN, "", False),
        ({"A": ["127.0.0.1"]}, DOWN, "", True),
        ({}, Reply("", 503), "", True),
        (None, ABSENT, "", True),
    ],
)
async def test_dns_comes_first_and_an_outage_is_not_a_no(records, site, did, outage):
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: Nameserver(records), local_addr=("127.0.0.1", 0)
    )
    resolver = HandleResolver(Site(site), Settings())
    resolver.nameservers = dns.asyncresolver.Resolver(configure=False)
    resolver.nameservers.port = transport.get_extra_info("sockname")[1]
    resolver.nameservers.nameservers = ["127.0.0.1"]
    try:
        claim = await resolver.resolve("Alice.test")
    finally:
        transport.close()
    assert (claim.did, claim.outage) == (did, outage)


@pytest.mark.parametrize("handle", ["printer.local", "handle.invalid", "localhost", "a.test/x"])
async def test_reserved_names_are_never_asked_for(handle):
    resolver = HandleResolver(None, Settings(handle_resolver="http://127.0.0.1:1"))
    assert (await resolver.resolve(handle))[:2] == ("", False)


@pytest.mark.parametrize(
    ("outcome", "outage"),
    [
        (Reply("", 400), False),
        (Reply("", 401), True),
        (Reply("", 200, {}, b"{"), True),
        (DOWN, True),
    ],
)
def test_only_a_plain_no_from_the_service_is_a_no(outcome, outage):
    assert claim_from_service(outcome)[:2] == ("", outage)


@pytest.mark.parametrize(
    ("did", "url"),
    [
        (ALICE, f"https://plc.test/{ALICE}"),
        ("did:web:Alice.test", "https://alice.test/.well-known/did.json"),
        ("did:web:localhost%3A81", "http://localhost:81/.well-known/did.json"),
        ("did:web:alice.test%3A81", None),
        ("did:web:alice.test:path", None),
        ("did:web:db.internal", None),
        ("did:key:z6", None),
    ],
)
def test_where_a_document_is(did, url):
    assert document_url(did, "https://plc.test") == url
