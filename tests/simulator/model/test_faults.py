import pytest

from tests.simulator.reading import outcome, xrpc


def test_one_method_can_be_missing(net, did):
    for host, expected in (net.pdses[0], (401, "AuthMissing")), (net.relay, (404, "NotFound")):
        net.fault(host, "missing", method="getLatestCommit")
        assert outcome(net.answer(xrpc(host, "sync.getLatestCommit", did=did))) == expected
        assert net.answer(xrpc(host, "sync.getRepoStatus", did=did)).status == 200


@pytest.mark.parametrize(
    ("method", "field"),
    [
        ("sync.getLatestCommit", "cid"),
        ("sync.getRepoStatus", "active"),
        ("sync.listRepos", "repos"),
        ("repo.describeRepo", "collections"),
    ],
)
def test_one_method_can_be_wrong(net, did, method, field):
    url = xrpc(net.pdses[0], method, did=did)
    true = net.answer(url).json()[field]
    net.fault("pds0", "wrong", method=method.partition(".")[2])
    assert net.answer(url).json()[field] != true


def test_cloudflare_answers_for_a_dead_host_without_json(net, did):
    net.fault("pds0", "cloudflare", status=526)
    answer = net.answer(xrpc(net.pdses[0], "sync.getRepo", did=did))
    assert (answer.status, answer.body) == (526, b"error code: 526")
