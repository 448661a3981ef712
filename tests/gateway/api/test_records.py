import pytest

from streams.gateway.api.records import record_answer
from streams.gateway.http.schemas import Letter
from streams.scope import Activity, Config, Mode, Scope
from streams.views.repos import RepoView, State
from tests.gateway.samples import ALICE, NOTE, REV

IN_SYNC = {"did": ALICE, "state": State.ACTIVE, "tracked": True, "active": True, "held": 0}
LETTER = Letter(
    id=7, at=0, role="repos", reason="bad-signature", detail="No.", subject="", topic=None, size=0
)


@pytest.mark.parametrize(
    ("given", "verdict", "words"),
    [
        ({"indexed": True}, "in-topic", "is in the topic"),
        ({"indexed": True, "refusal": LETTER}, "in-topic", "A version of it was refused"),
        ({"config": Config(scope=Scope(collections=("a.b.*",)))}, "filtered-out", NOTE),
        ({"config": Config(scope=Scope(mode=Mode.INDEX))}, "filtered-out", "index"),
        ({"config": Config(scope=Scope(where=(f"{NOTE}=n > `1`",)))}, "filtered-out", "n > `1`"),
        ({"config": Config(scope=Scope(where=("a.b.c=n",)))}, "not-in-repo", REV),
        ({"repo": {"history_until": REV}}, "unknown", "before it was followed"),
        ({"refusal": LETTER}, "refused", "not signed by the account's key (dead letter 7: No)"),
        ({}, "not-in-repo", REV),
        ({"config": Config(jetstreams=("https://j.example.com",))}, "not-in-repo", "lost hint"),
        ({"config": Config(paused={Activity.FIREHOSE})}, "unknown", "paused"),
        ({"repo": {"tracked": False}}, "unknown", "not tracked"),
        ({"repo": {"state": State.FAILED}}, "unknown", "not in sync"),
        ({"repo": {"caveats": ["Its history is missing."]}}, "unknown", "falls short"),
        ({"repo": {"active": False, "status": "takendown"}}, "unknown", "takendown"),
    ],
)
def test_the_repo_is_said_to_lack_a_record_only_when_that_is_known(given, verdict, words):
    repo = RepoView.model_construct(rev=REV, **IN_SYNC | given.get("repo", {}))
    config, indexed = given.get("config", Config()), given.get("indexed", False)
    answer = record_answer(repo, f"{NOTE}/a", config, given.get("refusal"), indexed=indexed)
    assert (answer.verdict, words in answer.summary) == (verdict, True), answer.summary
