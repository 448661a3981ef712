"""Why is a record missing? The answer, from what is known of the record and of its repo."""

from streams.atproto.syntax import is_tid
from streams.gateway.http import wording
from streams.gateway.http.schemas import Letter, RecordAnswer, RecordVerdict
from streams.scope import Activity, Config
from streams.views.repos import RepoView, State


def record_answer(
    repo: RepoView, path: str, config: Config, refusal: Letter | None, *, indexed: bool
) -> RecordAnswer:
    """`refusal` is the latest dead letter that names the record."""
    verdict, summary = _judged(repo, path, config, refusal, indexed)
    uri = f"at://{repo.did}/{path}"
    return RecordAnswer(uri=uri, verdict=verdict, summary=summary, dead_letter=refusal)


def _judged(
    repo: RepoView, path: str, config: Config, refusal: Letter | None, indexed: bool
) -> tuple[RecordVerdict, str]:
    collection, _, key = path.partition("/")
    if indexed:
        if refusal:
            refused = f"A version of it was refused: {_refusal(refusal)}"
            return RecordVerdict.IN_TOPIC, f"The record is in the topic. {refused}"
        return RecordVerdict.IN_TOPIC, (
            "The record is in the topic. A consumer that lacks it has not read that far, "
            "or has dropped it."
        )
    if config.scope.filter.nothing:
        return (
            RecordVerdict.FILTERED_OUT,
            "The record is filtered out: the mode `index` emits none.",
        )
    if not config.scope.filter.wants(collection):
        return RecordVerdict.FILTERED_OUT, (
            f"The record's collection is filtered out: `standpipe config add collections "
            f"{collection}` fetches it."
        )
    if not repo.tracked:
        return (
            RecordVerdict.UNKNOWN,
            "The record is not in the topic, because its repo is not tracked.",
        )
    if refusal:
        return RecordVerdict.REFUSED, f"The record was refused: {_refusal(refusal)}"
    if repo.history_until and not (is_tid(key) and key > repo.history_until):
        return RecordVerdict.UNKNOWN, (
            "The record is not in the topic, and the repo may have had it before it was followed: "
            "`standpipe config set backfill auto` fetches the history."
        )
    if doubt := _doubt(repo, config):
        return (
            RecordVerdict.UNKNOWN,
            f"The record is not in the topic, and the repo may have it: {doubt}",
        )
    if conditions := config.scope.filter.conditions_on(collection):
        expressions = " and ".join(each.expression for each in conditions)
        return RecordVerdict.FILTERED_OUT, (
            f"The record is filtered out, if the repo has it: --where keeps only those that meet "
            f"{expressions}. `standpipe config remove where` lifts a condition."
        )
    absent = f"The repo does not have this record, as of rev {repo.rev}."
    if config.jetstreams:
        absent += (
            " It is followed by Jetstream's hints, and a lost hint is noticed only at the next "
            "sweep: a resync asks its PDS now."
        )
    return RecordVerdict.NOT_IN_REPO, absent


def _refusal(letter: Letter) -> str:
    title = wording.of_reason(letter.reason).title
    return f"{title[:1].lower()}{title[1:]} (dead letter {letter.id}: {letter.detail.rstrip('.')})."


def _doubt(repo: RepoView, config: Config) -> str:
    if not repo.active:
        return f"the account is {repo.status}, so its PDS does not serve it."
    if repo.state is not State.ACTIVE or repo.held:
        return "the repo is not in sync."
    if len(repo.caveats) > bool(repo.history_until):  # which is told as one
        return "the copy of the repo falls short."
    if Activity.FIREHOSE in config.paused:
        return "the firehose is paused."
    return ""
