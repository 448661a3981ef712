import json

import pytest
from multidict import MultiDict

from streams.gateway.subscribe.messages import Outgoing
from streams.gateway.subscribe.options import BadOptions, ClientFilter, read_request, read_update


def request(*pairs):
    return read_request(MultiDict(pairs), MultiDict())


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([("cursor", "-1")], "'-1' is not a time"),
        ([("cursor", "9" * 5000)], "is not a time"),
        ([("history", "yes")], "true or false"),
        ([("wantedCollections", "posts")], "'posts' is not an NSID"),
        ([("wantedCollections", "app.bsky.feed.po*")], "is not an NSID"),
        ([("wantedCollections", f"a.b.c{n}") for n in range(101)], "the limit is 100"),
        ([("wantedDids", f"did:plc:{n}") for n in range(10_001)], "the limit is 10,000"),
    ],
)
def test_a_bad_parameter_is_named(pairs, cause):
    with pytest.raises(BadOptions, match=cause):
        request(*pairs)


@pytest.mark.parametrize("size", ["", "-1", "many", "0"])
def test_like_jetstream_it_forgives_repeats_and_an_odd_size(size):
    options = request(*[("wantedCollections", "a.b.c")] * 200, ("maxMessageSizeBytes", size))
    assert options.wanted == ClientFilter(collections=frozenset({b"a.b.c"}))


def test_a_prefix_ends_at_its_dot():
    names = [b"app.bsky.feed.post", b"app.bsky.feedback.post", b"a.b.c", b""]
    wanted = request(
        ("wantedCollections", "app.bsky.feed.*"), ("wantedCollections", "a.b.c")
    ).wanted
    chosen = wanted.select([Outgoing(b"did:plc:a", name, 0, 0, b"") for name in names])
    assert [each.collection for each in chosen] == [b"app.bsky.feed.post", b"a.b.c", b""]


def test_an_update_takes_the_nulls_that_go_sends_for_empty_lists():
    payload = {"wantedCollections": None, "wantedDids": None, "maxMessageSizeBytes": 0}
    assert read_update(json.dumps({"type": "options_update", "payload": payload})) == ClientFilter()


@pytest.mark.parametrize(
    "text",
    [
        "hello",
        b'{"type":"\xff"}',
        '{"type":"options_update"}',
        '{"type":"options_update","payload":{"wantedDids":"did:plc:a"}}',
        '{"payload":' + "[" * 100_000,
    ],
    ids=lambda text: str(text[:30]),
)
def test_a_bad_update_is_refused(text):
    with pytest.raises(BadOptions, match="not an options_update"):
        read_update(text)
