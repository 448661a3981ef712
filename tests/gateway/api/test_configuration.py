import pytest

from streams.gateway.api.configuration import changed
from streams.gateway.http.errors import HttpError
from streams.gateway.http.schemas import ConfigChange
from streams.scope import Config, Mode, Scope

POST, LIKE = "app.bsky.feed.post", "app.bsky.feed.like"


def after(change, **scope):
    current = Config(version=3, scope=Scope(**scope), sources=("https://relay.example.com",))
    return changed(current, ConfigChange.model_validate(change))


def test_a_list_replaces_an_edit_edits_and_the_rest_stays():
    change = {"sources": {"add": ["wss://PDS.example.com"]}, "collections": [LIKE, POST, LIKE]}
    config = after(change, mode=Mode.FULL, collections=(POST,))
    assert config.sources == ("https://relay.example.com", "https://pds.example.com")
    assert config.scope == Scope(mode=Mode.FULL, collections=(LIKE, POST))


@pytest.mark.parametrize(
    ("collections", "change", "named"),
    [
        ((POST, LIKE), {"collections": {"remove": [LIKE]}}, LIKE),
        ((), {"collections": {"add": [POST]}}, "other collections"),
        (("app.bsky.*",), {"collections": ["app.bsky.feed.*"]}, r"app\.bsky\.\*"),
        ((POST,), {"mode": "index"}, POST),
    ],
)
def test_dropping_collections_needs_the_flag(collections, change, named):
    with pytest.raises(HttpError, match=named) as refused:
        after(change, collections=collections)
    assert refused.value.status == 409
    allowed = after(change | {"allow_narrowing": True}, collections=collections)
    assert allowed.scope != Scope(collections=collections)


def test_signals_and_the_signal_mode_come_and_go_together():
    signalled = {"mode": Mode.SIGNAL, "signals": (POST,)}
    assert after({"signals": [POST]}).scope == Scope(**signalled)
    assert after({"signals": []}, **signalled).scope == Scope()
    assert after({"mode": "full"}, **signalled).scope == Scope(mode=Mode.FULL)


@pytest.mark.parametrize("change", [{"mode": "signal"}, {"mode": "full", "signals": [POST]}])
def test_a_mode_at_odds_with_its_signals_is_refused(change):
    with pytest.raises(HttpError, match="signals"):
        after(change)


def test_the_ways_of_finding_fetching_and_following_change():
    config = after(
        {
            "discovery": "directory",
            "directories": {"add": ["directory.example.com"]},
            "backfill": "auto",
            "jetstreams": ["wss://jetstream.example.com"],
        }
    )
    assert (config.discovery, config.backfill) == ("directory", "auto")
    assert config.directories == ("https://directory.example.com",)
    assert config.jetstreams == ("https://jetstream.example.com",)
    assert changed(config, ConfigChange()) == config


def test_a_condition_is_added_only_with_leave_and_removed_without():
    current = Config(version=3, drop_unwanted=True)
    change = {"where": {"add": [f"{POST} = contains(text, 'a, b')"]}}
    with pytest.raises(HttpError, match="allow_narrowing"):
        changed(current, ConfigChange(**change))
    narrow = changed(current, ConfigChange(**change, allow_narrowing=True))
    assert narrow.scope.where == (f"{POST}=contains(text, 'a, b')",)
    assert changed(narrow, ConfigChange(where={"remove": change["where"]["add"]})) == current


@pytest.mark.parametrize("change", [{"where": [f"{POST}=text"]}, {"backfill": "none"}])
def test_what_older_workers_would_ignore_waits_until_they_are_known_to_be_gone(change):
    with pytest.raises(HttpError, match="older release"):
        after(change | {"allow_narrowing": True})
