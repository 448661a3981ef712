from tests.repos.stage import LIKE, NOTE, POST


def test_the_index_follows_a_collection_that_appears_and_empties(stage):
    stage.configure(collections=[POST])
    did = stage.synced(records=40)
    paths = [stage.net.create(did, NOTE) for _ in range(2)]
    stage.net.delete(did, paths[0])
    stage.run()
    assert stage.holders(NOTE).items == [did]
    stage.net.delete(did, paths[1])
    stage.run()
    assert stage.holders(NOTE).items == []
    assert stage.jobs("export") == []


def test_the_pds_is_asked_when_the_proof_does_not_show_whether_a_collection_emptied(
    stage, monkeypatch
):
    monkeypatch.setattr("streams.atproto.repo.commits.Proof.holds", lambda *_: None)
    did = stage.synced({f"{NOTE}/a": {"n": 1}, f"{POST}/a": {"n": 2}, f"{POST}/b": {"n": 3}})
    stage.net.write(did, {f"{NOTE}/a": None, f"{POST}/a": None})
    stage.run()
    assert [job.kind for job in stage.jobs()] == ["describe"]
    assert (stage.holders(NOTE).items, stage.holders(POST).items) == ([], [did])


def test_several_collections_give_each_did_once_across_pages(stage):
    sets = ([POST], [LIKE], [POST, LIKE], [NOTE], [POST, LIKE], [LIKE])
    dids = {stage.synced({f"{name}/a": {"n": 1} for name in names}): names for names in sets}
    found, after = [], ""
    while after is not None:
        page = stage.holders(POST, LIKE, POST, after=after, limit=2)
        found, after = found + page.items, page.cursor
    assert found == sorted(did for did, names in dids.items() if names != [NOTE])
