from streams.simulator.network import Network
from tests.simulator.reading import heard, xrpc


def test_a_relay_takes_down_what_the_pds_and_other_relays_still_carry(net, did):
    first, second = net.subscribe(net.relay), net.subscribe(net.relays[1])
    net.relay_take_down(did)
    net.create(did)
    assert (net.truth(did).status, net.truth(did).pds_status) == ("takendown", "active")
    assert net.answer(xrpc(net.relay, "sync.listRepos")).json()["repos"] == []
    for host, active in (net.relay, False), (net.relays[1], True), (net.pdses[0], True):
        assert net.answer(xrpc(host, "sync.getRepoStatus", did=did)).json()["active"] is active

    net.relay_reinstate(did)
    assert [(kind, body["active"]) for kind, body in heard(first)] == [
        ("#account", False),
        ("#account", True),
    ]
    assert [kind for kind, _ in heard(second)] == ["#commit"]
    assert net.truth(did).active


def test_offline_hosts_are_listed_and_refuse():
    net = Network(offline_hosts=3)
    hosts = net.answer(xrpc(net.relay, "sync.listHosts")).json()["hosts"]
    assert [host["status"] for host in hosts] == ["active"] * 2 + ["offline"] * 3
    assert net.answer(f"https://{hosts[-1]['hostname']}/xrpc/_health").delivery == "refused"


def test_odd_numbers_have_a_true_value(net, did):
    path = net.write_odd_numbers(did)
    _, value = net.truth(did).records[path]
    assert (value["ratio"], value["count"]) == (1.5, 2**53 + 1)
