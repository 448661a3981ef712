import gzip

import pytest

from streams.simulator.network import RateLimit
from tests.simulator.reading import read_car, xrpc


def pages(net, host, method, **params):
    found = [net.answer(xrpc(host, method, **params)).json()]
    while "cursor" in found[-1]:
        found.append(net.answer(xrpc(host, method, cursor=found[-1]["cursor"], **params)).json())
    return [page.get("repos", page.get("hosts")) for page in found]


def test_a_pds_and_a_relay_end_their_listings_differently(net):
    dids = net.populate(6, pds=0)
    net.deactivate(dids[0])
    assert [len(page) for page in pages(net, net.pdses[0], "sync.listRepos", limit=4)] == [4, 2, 0]
    assert [len(page) for page in pages(net, net.relay, "sync.listRepos", limit=4)] == [4, 1]
    assert [len(page) for page in pages(net, net.relay, "sync.listRepos", limit=1)] == [1]
    net.relay.page_limit = 1
    assert [page[0]["did"] for page in pages(net, net.relay, "sync.listRepos")[:-1]] == dids[1:]


def test_only_a_relay_lists_hosts_and_collections_and_it_may_not(net, did):
    other = net.create_account(records={"a.b.c/d": {}})
    assert pages(net, net.relay, "sync.listReposByCollection", collection="a.b.c") == [
        [{"did": other}]
    ]
    [hosts] = pages(net, net.relay, "sync.listHosts")
    assert [host["hostname"] for host in hosts] == ["pds0.sim.test", "pds1.sim.test"]

    net.relay.serves_list_hosts = net.relay.serves_by_collection = False
    for method in "sync.listHosts", "sync.listReposByCollection":
        assert net.answer(xrpc(net.relay, method, collection="a.b.c")).status == 404
        assert net.answer(xrpc(net.pdses[0], method, collection="a.b.c")).status == 401


def test_describe_server_tells_a_pds_from_a_relay(net):
    for host, status in (net.pdses[0], 200), (net.relay, 404):
        assert net.answer(xrpc(host, "server.describeServer")).status == status
        assert net.answer(host.url + "/xrpc/_health").status == 200


def test_a_relay_redirects_exports_and_has_its_own_status_codes(net, did):
    redirect = net.answer(xrpc(net.relay, "sync.getRepo", did=did))
    assert redirect.status == 302
    assert net.answer(redirect.headers["location"]).body == net.export(did)
    assert net.answer(xrpc(net.relay, "sync.getRepoStatus", did="did:plc:x")).status == 404
    net.delete_account(did)
    assert net.answer(xrpc(net.relay, "sync.getRepoStatus", did=did)).json()["status"] == "deleted"
    assert net.answer(xrpc(net.relay, "sync.getLatestCommit", did=did)).status == 403


def test_an_export_since_a_rev_has_only_what_is_newer(net, did):
    pds, before = net.pdses[0], net.truth(did).rev
    _, old = read_car(net.export(did))
    net.create(did)
    _, new = read_car(net.export(did))
    _, difference = read_car(net.answer(xrpc(pds, "sync.getRepo", did=did, since=before)).body)
    assert difference.keys() == new.keys() - old.keys()
    nothing = net.answer(xrpc(pds, "sync.getRepo", did=did, since=net.truth(did).rev))
    assert read_car(nothing.body)[1] == {}


def test_records_can_be_listed_read_and_proven(net):
    did = net.create_account(records={f"a.b.c/{key}": {"key": key} for key in "xyz"})
    pds = net.pdses[0]
    listed = net.answer(xrpc(pds, "repo.listRecords", repo=did, collection="a.b.c", cursor="z"))
    assert [record["value"]["key"] for record in listed.json()["records"]] == ["y", "x"]
    one = net.answer(xrpc(pds, "repo.getRecord", repo=did, collection="a.b.c", rkey="y"))
    assert one.json() == listed.json()["records"][0]
    proof = net.answer(xrpc(pds, "sync.getRecord", did=did, collection="a.b.c", rkey="y"))
    assert b"ckeyay" in proof.body
    assert read_car(proof.body)[1].items() <= read_car(net.export(did))[1].items()


def test_a_fault_strikes_by_method_did_and_count(net):
    affected, spared = net.populate(2, pds=0)
    pds = net.pdses[0]
    fault = net.fault(pds, "status", method="getRepo", did=affected, after=1, count=2, status=503)

    assert net.answer(xrpc(pds, "sync.getRepo", did=spared)).status == 200
    assert net.answer(xrpc(pds, "sync.getRepoStatus", did=affected)).status == 200
    statuses = [net.answer(xrpc(pds, "sync.getRepo", did=affected)).status for _ in range(4)]
    assert (statuses, fault.hits) == ([200, 503, 503, 200], 2)
    assert [request.status for request in net.requests("getRepo", did=affected)] == statuses


def test_a_delay_combines_with_another_fault_until_cleared(net, did):
    delay = net.fault("plc", "delay", seconds=4)
    net.fault("plc", "status", status=429, headers={"Retry-After": "7"}, count=1)
    answer = net.answer(f"{net.plc.url}/{did}")
    assert (answer.delay, answer.status, answer.headers["retry-after"]) == (4, 429, "7")
    delay.clear()
    answer = net.answer(f"{net.plc.url}/{did}")
    assert (answer.delay, answer.status) == (0, 200)


def test_listings_can_be_spoilt(net, did):
    url = xrpc(net.relay, "sync.listRepos", cursor="0")
    for kind in "bad-json", "bad-entries", "repeated-cursor", "redirect":
        net.fault(net.relay, kind, count=1, to=net.relays[1])

    with pytest.raises(ValueError, match="line 1"):
        net.answer(url).json()
    first, *_, last = net.answer(url).json()["repos"]
    assert (first, last["did"]) == (None, did)
    assert net.answer(url).json()["cursor"] == "0"
    assert net.answer(url).headers["location"] == url.replace("relay0", "relay1")


def test_a_gzip_bomb_is_small_and_valid(net, did):
    net.fault("pds0", "gzip-bomb", size=10_000_000)
    answer = net.answer(xrpc(net.pdses[0], "sync.getRepo", did=did))
    inflated = gzip.decompress(answer.body)
    assert len(answer.body) < 100_000 < 10_000_000 < len(inflated)
    assert inflated.startswith(net.export(did))


def test_a_rate_limit_counts_exports_apart_and_ends_with_its_window(net, did, clock):
    pds = net.pdses[0]
    pds.rate_limit = RateLimit(limit=2, window=300, exports=5)
    url = xrpc(pds, "sync.getRepoStatus", did=did)
    assert [net.answer(url).headers["ratelimit-remaining"] for _ in range(2)] == ["1", "0"]
    clock.now += 100
    refused = net.answer(url)
    assert (refused.status, refused.headers["retry-after"]) == (429, "200")
    assert refused.headers["ratelimit-reset"] == str(int(clock.now) + 200)
    assert net.answer(xrpc(pds, "sync.getRepo", did=did)).headers["ratelimit-policy"] == "5;w=300"
    clock.now += 200
    assert net.answer(url).status == 200


def test_a_private_host_wants_its_exact_credentials(net):
    net.relay.authorization = "Bearer right"
    url = xrpc(net.relay, "sync.listRepos")
    assert net.answer(url, {"Authorization": "Bearer wrong"}).status == 401
    assert net.answer(url, {"Authorization": "Bearer right"}).status == 200
    assert net.subscribe(net.relay).refusal.status == 401
    assert net.subscribe(net.relay, headers={"authorization": "Bearer right"}).refusal is None


def test_a_host_that_is_down_or_unknown_refuses_and_logs_nothing(net):
    net.set_down(net.relay)
    assert net.answer(xrpc(net.relay, "sync.listRepos")).delivery == "refused"
    assert net.subscribe(net.relay).refusal.delivery == "refused"
    assert net.answer("https://elsewhere.test/").delivery == "refused"
    assert net.requests() == []
