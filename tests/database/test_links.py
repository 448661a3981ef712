import pytest

from streams.database.links import links_of, normal_target


def test_paths_are_written_as_constellation_writes_them():
    record = {
        "$type": "app.bsky.feed.post",
        "text": "Note: prose is no link",
        "createdAt": "2024-01-01T00:00:00Z",
        "reply": {"root": {"uri": "at://did:plc:a/app.bsky.feed.post/1", "cid": "bafy"}},
        "facets": [{"features": [{"$type": "app.bsky.richtext.facet#link", "uri": "HTTP://A.b/"}]}],
        "people": ["did:plc:a", "did:plc:a", ["did:web:b.example"]],
    }
    assert list(links_of(record)) == [
        ("reply.root.uri", "at://did:plc:a/app.bsky.feed.post/1"),
        ("facets[].features[app.bsky.richtext.facet#link].uri", "http://a.b/"),
        ("people[]", "did:plc:a"),
        ("people[][]", "did:web:b.example"),
    ]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (
            "HTTPS://User@Example.COM:443/A/./b/../c?Q=/../#F",
            "https://User@example.com/A/c?Q=/../#F",
        ),
        ("https://example.com/a/..", "https://example.com/"),
        ("https://example.com:8443/.well-known", "https://example.com:8443/.well-known"),
        ("did:web:Example.com", "did:web:Example.com"),
        ("spotify:track:AbC", "spotify:track:AbC"),
    ],
)
def test_only_web_uris_are_normalized(given, stored):
    assert normal_target(given) == stored
