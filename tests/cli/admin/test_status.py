"""The lines of `standpipe status` that need no instance."""

import pytest

from streams.cli.admin.status import _scope
from streams.gateway.http.schemas import ConfigSummary


@pytest.mark.parametrize(
    ("collections", "said"),
    [(["a.b.c"], "only those records"), (["a.b.c", "d.e.f"], "a.b.c, d.e.f")],
)
def test_an_app_s_collections_are_named_once(collections, said):
    rest = {"version": 1, "excludes": 0, "sources": [], "paused": []}
    config = ConfigSummary(mode="signal", signals=["a.b.c"], collections=collections, **rest)
    assert _scope(config) == f"repos with a.b.c; {said}"
