from streams import messages as m
from streams.repos.model.repo import REPOS
from tests.repos.stage import Stage


def test_a_row_that_has_been_put_back_takes_no_answer_to_a_request_that_it_has_forgotten():
    stage = Stage()
    did = stage.synced()
    table = stage.cluster.table("repos")
    before = dict(table.scan(b"", b"\1"))
    stage.send("repos-commands", m.Resync(did=did))
    if did in stage.asked.lookups:
        stage.resolve(did)
    stale = stage.answers(did)

    table.write(dict.fromkeys(dict(table.scan(b"", b"\1"))) | before)
    stage.cluster.crash("repos")
    stage.wait(1)
    stage.send("repos-commands", m.Resync(did=did))
    if did in stage.asked.lookups:
        stage.resolve(did)
    for topic, message in stale:
        stage.send(topic, message)
    assert REPOS.get(table, did).job is not None
