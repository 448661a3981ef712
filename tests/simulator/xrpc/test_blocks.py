import httpx
import pytest

from streams.simulator.data.identifiers import cid_bytes, cid_of, cid_text
from streams.simulator.network import Network, RateLimit
from tests.simulator.reading import outcome, read_car, xrpc
from tests.support.reference_pds import reference_pds

RECORDS = {f"a.b.c/k{number}": {"number": number} for number in range(200)}


@pytest.fixture
def did(net):
    return net.create_account(pds=0, records=RECORDS)


def get_record(net, did, rkey="k7"):
    return net.answer(xrpc(net.pdses[0], "sync.getRecord", did=did, collection="a.b.c", rkey=rkey))


def get_blocks(net, did, *cids):
    return net.answer(xrpc(net.pdses[0], "sync.getBlocks", did=did, cids=list(cids)))


def test_blocks_come_without_a_root_until_a_write_removes_them(net, did):
    truth = net.truth(did)
    cids = [truth.root, truth.cids["a.b.c/k7"], truth.commit]
    root, blocks = read_car(get_blocks(net, did, *cids).body)
    assert (root, [cid_text(cid_of(block)) for block in blocks.values()]) == (None, cids)

    net.fault("pds0", "race", method="getBlocks", count=1, action=lambda: net.create(did))
    assert outcome(get_blocks(net, did, *cids[:2])) == (400, "InvalidRequest")
    assert get_blocks(net, did, cids[1]).status == 200


def test_a_long_url_is_refused_and_the_other_reads_share_one_budget(net, did):
    pds, root = net.pdses[0], net.truth(did).root
    pds.max_url_length, pds.rate_limit = 500, RateLimit(limit=2, exports=5)
    assert get_blocks(net, did, *[root] * 8).status == 431
    answers = get_blocks(net, did, root), get_record(net, did), get_blocks(net, did, root)
    assert [answer.status for answer in answers] == [200, 200, 429]


@pytest.mark.parametrize("node", [False, True])
def test_a_lost_block_is_in_no_answer_until_it_is_recovered(net, did, node):
    cid = net.lose_block(did, "a.b.c/k7", node=node)
    export = xrpc(net.pdses[0], "sync.getRepo", did=did)
    whole = read_car(net.export(did))[1]
    assert whole.keys() - read_car(net.answer(export).body)[1].keys() == {cid_bytes(cid)}
    proof = get_record(net, did)
    assert (proof.status, proof.delivery, len(read_car(proof.body)[1])) == (200, "cut", 1)
    assert get_blocks(net, did, cid).status == 400
    net.recover_blocks(did)
    assert cid_bytes(cid) in read_car(get_record(net, did).body)[1]


@pytest.mark.parametrize("kind", ["incomplete", "corrupt", "forged", "wrong"])
def test_a_proof_can_be_spoilt(net, did, kind):
    root, sound = read_car(get_record(net, did).body)
    net.fault("pds0", kind, method="getRecord")
    other_root, spoilt = read_car(get_record(net, did).body)
    assert len(sound.items() - spoilt.items()) == (len(sound) if kind == "wrong" else 1)
    assert (other_root != root) == (kind == "forged")


@pytest.mark.slow
def test_partial_reads_are_those_of_the_reference_pds(tmp_path):
    net = Network(pdses=1, profiles="reference")
    ours = net.create_account(records=RECORDS)
    old_root = net.truth(ours).root
    net.delete(ours, "a.b.c/k9")
    truth = net.truth(ours)
    record = truth.cids["a.b.c/k7"]
    proofs = [{"collection": "a.b.c", "rkey": key} for key in ("k7", "k9", "k150", "a", "z")]
    lists = [truth.root, record], [record] * 240, [record] * 250, [record, old_root], ["x"]
    questions = [
        *(("sync.getRecord", params) for params in proofs),
        *(("sync.getBlocks", {"cids": cids}) for cids in lists),
    ]

    def essence(status, body):
        if status != 200:
            return status
        root, blocks = read_car(body)
        return root is None, {cid: block for cid, block in blocks.items() if cid != root}

    with reference_pds(tmp_path / "pds") as pds, httpx.Client(trust_env=False) as http:
        theirs = pds.create_account("alice")
        pds.write(theirs, RECORDS)
        pds.write(theirs, delete=["a.b.c/k9"])
        assert pds.records(theirs) == truth.records
        for method, params in questions:
            real = http.get(xrpc(pds, method, did=theirs, **params))
            answer = net.answer(xrpc(net.pdses[0], method, did=ours, **params))
            expected = essence(real.status_code, real.content)
            assert essence(answer.status, answer.body) == expected, (method, params)
