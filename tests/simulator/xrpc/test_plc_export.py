import json

from tests.simulator.reading import messages


def export(net, query):
    return [
        json.loads(line) for line in net.answer(f"{net.plc.url}/export?{query}").body.splitlines()
    ]


def test_the_last_operation_of_each_did_is_its_document(net):
    moved, renamed, recovered, old, ended = net.populate(5)
    net.migrate(moved)
    net.change_handle(renamed)
    net.nullify_operation(recovered)
    net.tombstone(ended)
    lines = []
    while page := export(net, f"count=4&after={lines[-1]['seq'] if lines else 0}"):
        lines += page
    assert [line["seq"] for line in lines] == list(range(1, 11))
    last = {line["did"]: line["operation"] for line in lines}
    assert (last[old]["type"], last[ended]["type"]) == ("create", "plc_tombstone")
    for did in moved, renamed, recovered:
        operation, document = last[did], net.document(did)
        key = document["verificationMethod"][0]["publicKeyMultibase"]
        assert operation["verificationMethods"] == {"atproto": f"did:key:{key}"}
        assert operation["alsoKnownAs"] == document["alsoKnownAs"]
        assert operation["services"]["atproto_pds"]["endpoint"] == net.truth(did).pds
    first, voided, recovery = (line for line in export(net, "") if line["did"] == recovered)
    assert voided["operation"]["prev"] == recovery["operation"]["prev"] == first["cid"]
    assert [first["nullified"], voided["nullified"], recovery["nullified"]] == [False, True, False]


def test_bad_parameters_are_refused(net):
    for target, status in ("?count=0", 400), ("?after=soon", 400), ("/stream", 426):
        assert net.answer(f"{net.plc.url}/export{target}").status == status


def test_the_stream_resumes_after_its_cursor_for_a_week(net, clock):
    did, _ = net.populate(2)
    live, resumed = net.subscribe(net.plc), net.subscribe(net.plc, 1)
    net.rotate_key(did)
    assert [line["seq"] for line in messages(live)] == [3]
    assert messages(resumed) == export(net, "after=1")
    clock.now += 8 * 86_400
    for cursor, reason in (1, "OutdatedCursor"), (4, "FutureCursor"):
        ended = net.subscribe(net.plc, cursor)
        assert (ended.read(), ended.error, ended.close_code) == ([], reason, 1000)
