import pytest

from streams.atproto.addresses import subject

POST = "at://a.test/app.bsky.feed.post/3k"


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("https://bsky.app/profile/a.test", "a.test"),
        (" \u202absky.app/profile/a.test/followers/\n", "a.test"),
        ("https://bsky.app/profile/did%3Aplc%3Aabc?utm=1", "did:plc:abc"),
        ("https://bsky.app/profile/did:web:localhost%3A80", "did:web:localhost%3A80"),
        ("https://bsky.app/profile/a.test/post/3k#top", POST),
        ("https://fork.example/profile/@a.test/post/3k/liked-by", POST),
        (f"https://pdsls.dev/{POST}", POST),
        ("https://bsky.app/profile/a.test/feed/hot", "at://a.test/app.bsky.feed.generator/hot"),
        ("https://bsky.app/profile/a.test/lists/3k", "at://a.test/app.bsky.graph.list/3k"),
        ("https://bsky.app/starter-pack/a.test/3k", "at://a.test/app.bsky.graph.starterpack/3k"),
    ],
)
def test_a_web_address_gives_what_it_shows(pasted, meant):
    assert subject(pasted) == meant


@pytest.mark.parametrize(
    "text",
    ["a.test", "did:plc:abc", POST, "https://bsky.app/search?q=a", "https://x.test/profile/7", ""],
)
def test_any_other_text_is_left_for_the_caller(text):
    assert subject(text) == text
