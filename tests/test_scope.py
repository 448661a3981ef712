import pytest
from pydantic import ValidationError

from streams.scope import Filter, Scope


@pytest.mark.parametrize(
    ("collection", "wanted"),
    [
        ("app.bsky.feed.post", True),
        ("app.bsky.feedback.post", False),
        ("com.example.note", True),
        ("com.example.notes", False),
    ],
)
def test_a_prefix_includes_its_dot_and_an_nsid_is_exact(collection, wanted):
    assert Filter(patterns=["app.bsky.feed.*", "com.example.note"]).wants(collection) is wanted


@pytest.mark.parametrize("pattern", ["", "*", "app.bsky", "app.bsky*", "app.*.post", "a b.c.d"])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(ValidationError, match="neither an NSID nor a prefix"):
        Scope(collections=[pattern])


@pytest.mark.parametrize(
    ("old", "new", "dropped"),
    [
        ([], ["a.b.*"], ["*"]),
        (["a.b.*"], [], []),
        (["a.b.c", "a.b.d.*"], ["a.b.*"], []),
        (["a.b.*", "x.y.z"], ["a.b.c", "x.y.z"], ["a.b.*"]),
    ],
)
def test_narrowing_names_the_patterns_that_lose_records(old, new, dropped):
    assert Filter(patterns=old).dropped_by(Filter(patterns=new)) == dropped


def test_index_only_drops_everything_and_nothing_drops_from_it():
    index = Scope(mode="index").filter
    assert (Filter().dropped_by(index), index.dropped_by(Filter(patterns=["a.b.c"]))) == (["*"], [])
