"""What has failed, grouped by cause."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from streams.gateway.api import dead_letters
from streams.gateway.context import Gateway
from streams.gateway.http import wording
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import FailureGroup, Failures, Letter, LetterPaging
from streams.views.repos import RepoView, State

T = TypeVar("T")
routes = Routes("Status")

_MOST = 1000
_EXAMPLES = 20


@routes("GET", "/admin/failures/repos")
async def failed_repos(gateway: Gateway) -> Failures[RepoView]:
    """Up to 1,000 failed repos, grouped by cause, with a remedy and examples for each."""
    page = await gateway.workers.page(RepoView, "repos", "list", {"list": State.FAILED}, _MOST, "")
    groups = _grouped(page.items, lambda repo: repo.cause, wording.of_cause)
    return Failures[RepoView](groups=groups, complete=page.cursor is None)


@routes("GET", "/admin/failures/dead-letters")
async def refused_inputs(gateway: Gateway) -> Failures[Letter]:
    """The latest 1,000 dead letters, grouped by reason, with a remedy and examples for each."""
    page = await dead_letters.list_dead_letters(gateway, LetterPaging(limit=_MOST, cursor=""))
    groups = _grouped(page.items, lambda letter: letter.reason, wording.of_reason)
    return Failures[Letter](groups=groups, complete=page.cursor is None)


def _grouped(
    items: Iterable[T], cause_of: Callable[[T], str], explain: Callable[[str], wording.Explanation]
) -> list[FailureGroup[T]]:
    by_cause: dict[str, list[T]] = defaultdict(list)
    for item in items:
        by_cause[cause_of(item)].append(item)
    return [
        FailureGroup(
            cause=cause,
            title=explain(cause).title,
            remedy=explain(cause).remedy,
            count=len(found),
            examples=found[:_EXAMPLES],
        )
        for cause, found in sorted(by_cause.items(), key=lambda each: -len(each[1]))
    ]
