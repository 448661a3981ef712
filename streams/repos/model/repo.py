"""A repo's row: one flat struct, in six parts that each extend the one before.

    tracking < identity < hosting < position < hints < requests

Anything may read a field, but only the module that declares it assigns it.
"""

from streams.repos.model.states import StateMachine
from streams.runtime.api.rows import Rows


class Repo(StateMachine):
    """All that is known of a repo, apart from its indexes."""


REPOS = Rows("repo", Repo)
