"""What a start changes, given what the previous start and the admin API left behind."""

import pytest

from streams.cli.errors import UsageError
from streams.cli.settings import startup_diff
from streams.messages import Track, Untrack
from streams.runtime.cluster.control import CONFIG_KEY, config_in, revised
from streams.scope import Activity, BackfillMethod, Mode
from streams.settings import Settings

POST, LIKE = "app.bsky.feed.post", "app.bsky.feed.like"
A, B, C = "did:plc:a", "did:plc:b", "did:plc:c"


class Deployment:
    """The `config` topic's documents."""

    def __init__(self):
        self.documents = {}

    @property
    def config(self):
        return config_in(self.documents)

    def start(self, accounts=(), drop_unwanted=False, **settings):
        accounts = accounts if isinstance(accounts, dict) else {did: did for did in accounts}
        change = startup_diff.plan(self.documents, Settings(**settings), accounts, drop_unwanted)
        merged = self.documents | change.documents
        self.documents = {key: value for key, value in merged.items() if value is not None}
        self._store(change.config)
        return change

    def change_while_running(self, **fields):
        scope = {name: fields.pop(name) for name in set(fields) - {"sources", "paused", "backfill"}}
        scope = self.config.scope.model_copy(update=scope)
        self._store(self.config.model_copy(update={"scope": scope, **fields}))

    def _store(self, config):
        self.documents[CONFIG_KEY] = revised(self.config, config).model_dump_json().encode()


@pytest.fixture
def site():
    return Deployment()


def commands(change):
    return [command for _, command in change.for_repos]


def test_the_first_start_applies_everything(site):
    change = site.start([A], signal=POST, collection=POST, exclude=B, relay="wss://r.test")
    scope = site.config.scope
    assert (scope.mode, scope.signals, scope.collections) == (Mode.SIGNAL, (POST,), (POST,))
    assert (scope.excludes, site.config.sources) == ({B}, ("https://r.test",))
    assert commands(change) == [Track(did=A)]


def test_the_same_settings_in_another_order_change_nothing(site):
    site.start([A, B], collection=[POST, LIKE])
    before = site.config
    change = site.start([B, A], collection=[LIKE, POST])
    assert (site.config, change.documents, commands(change)) == (before, {}, [])


def test_a_restart_keeps_what_was_changed_while_running(site):
    site.start(collection=POST)
    site.change_while_running(
        mode=Mode.FULL, collections=(), sources=(), paused=frozenset({Activity.CRAWL})
    )
    before = site.config
    site.start(collection=POST)
    assert site.config == before


def test_only_the_setting_that_differs_is_applied(site):
    site.start(collection=POST)
    site.change_while_running(collections=(POST, LIKE))
    scope = site.config.scope
    site.start(collection=POST, relay="other.test")
    assert (site.config.scope, site.config.sources) == (scope, ("https://other.test",))


def test_the_ways_are_applied_and_only_one_that_differs_is_applied_again(site):
    ways = {"signal": POST, "discovery": "directory", "directory": "d.test", "backfill": "auto"}
    site.start(**ways, jetstream="z.test,a.test")
    assert (site.config.discovery, site.config.backfill) == ("directory", "auto")
    assert site.config.directories == ("https://d.test",)
    assert site.config.jetstreams == ("https://z.test", "https://a.test")
    site.change_while_running(backfill=BackfillMethod.RANGES)
    site.start(**ways)
    assert (site.config.backfill, site.config.jetstreams) == ("ranges", ())


def test_a_start_stored_without_the_ways_had_their_defaults(site):
    site.start()
    site.documents[startup_diff.START_KEY] = (
        b'{"v":1,"mode":"manual","signals":[],"collections":[],"excludes":[],"sources":[]}'
    )
    site.change_while_running(backfill=BackfillMethod.RANGES)
    site.start()
    assert site.config.backfill == "ranges"


def test_dropping_unwanted_frames_is_for_good(site):
    site.start()
    assert not site.config.drop_unwanted
    site.start(drop_unwanted=True)
    site.start()
    assert site.config.drop_unwanted


def test_new_signals_bring_their_mode_back(site):
    site.start(signal=POST)
    site.change_while_running(mode=Mode.FULL)
    site.start(signal=LIKE)
    assert (site.config.scope.mode, site.config.scope.signals) == (Mode.SIGNAL, (LIKE,))


def test_an_exclusion_made_while_running_outlasts_a_change_of_the_others(site):
    site.start(exclude=A)
    site.change_while_running(excludes=frozenset({A, B}))
    site.start(exclude=C)
    assert site.config.scope.excludes == {B, C}


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"collection": [POST, LIKE]}, {"collection": POST}, f"of {LIKE} from"),
        ({}, {"collection": POST}, f"of every collection except {POST} from"),
        ({"collection": "app.bsky.*"}, {"collection": POST}, f"of app.bsky.* except {POST} from"),
        ({"collection": POST}, {"index_only": True}, f"of {POST} from"),
    ],
)
def test_a_start_that_would_drop_collections_names_them_and_needs_leave(site, before, after, named):
    site.start(**before)
    with pytest.raises(UsageError, match="--allow-narrowing") as caught:
        site.start(**after)
    assert named in caught.value.message
    site.start(**after, allow_narrowing=True)
    assert not site.config.scope.filter.wants(LIKE)
    site.start(**after)


def test_narrowing_is_judged_against_what_is_synced_now(site):
    site.start(collection=POST)
    site.change_while_running(collections=(POST, LIKE))
    with pytest.raises(UsageError, match=LIKE):
        site.start(collection=[POST, "app.bsky.graph.follow"])


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"signal": POST, "collection": POST}, {}, f"--signal {POST} and --collection {POST},"),
        ({"full_network": True}, {}, "--full-network,"),
        ({"signal": POST, "jetstream": "j.test"}, {"signal": POST}, "--jetstream,"),
        ({"signal": POST, "collection": POST}, {"full_network": True, "collection": LIKE}, ""),
    ],
)
def test_options_that_are_left_out_are_named_once(site, before, after, named):
    site.start(**before)
    warning = startup_diff.left_out(site.documents, Settings(**after))
    assert f"leaves out {named}" in warning if named else not warning
    site.start(**after, allow_narrowing=True)
    assert not startup_diff.left_out(site.documents, Settings(**after))


def test_widening_needs_no_leave(site):
    site.start(collection=POST)
    site.start(collection="app.bsky.*")
    site.start()
    assert site.config.scope.collections == ()


def test_accounts_that_come_and_go_are_tracked_and_released(site):
    site.start([A, B])
    assert commands(site.start([B, C])) == [Track(did=C), Untrack(did=A, keep_out=False)]
    assert len(commands(site.start())) == 2
    assert startup_diff.previous_accounts(site.documents) == {}


def test_naming_an_account_by_its_handle_instead_changes_nothing(site):
    site.start([A])
    assert commands(site.start({"a.test": A})) == []
    assert startup_diff.previous_accounts(site.documents) == {"a.test": A}


def test_a_long_list_fits_small_documents_of_which_an_edit_rewrites_one(site):
    dids = [f"did:plc:{number:024}" for number in range(20_000)]
    assert max(map(len, site.start(dids).documents.values())) < 10_000
    change = site.start([*dids, A])
    assert (len(change.documents), commands(change)) == (1, [Track(did=A)])


@pytest.mark.parametrize(
    "earlier",
    [{"collection": [LIKE]}, {"where": [f"{POST}=text"]}, {"index_only": True}],
)
def test_a_rollback_can_keep_the_scope_and_take_back_the_rest(site, earlier):
    site.start(full_network=True, relay=["https://new.example.com"], drop_unwanted=True)
    scope, old = site.config.scope, Settings(**earlier, relay=["https://old.example.com"])
    change = startup_diff.plan(
        site.documents, startup_diff.with_previous_scope(site.documents, old), {}
    )
    assert (change.config.scope, change.config.sources) == (scope, old.relay)
    with pytest.raises(startup_diff.Narrowing):
        startup_diff.plan(site.documents | change.documents, old, {})


HERON = f"{POST}=contains(text, 'heron')"


def test_a_new_or_changed_condition_narrows_and_one_less_does_not(site):
    site.start(drop_unwanted=True)
    with pytest.raises(UsageError, match=f"records of {POST} that do not meet contains"):
        site.start(where=HERON)
    site.start(where=HERON, allow_narrowing=True)
    with pytest.raises(UsageError, match="--allow-narrowing"):
        site.start(where=f"{POST}=text")
    assert "leaves out --where" in startup_diff.left_out(site.documents, Settings())
    site.start()
    assert site.config.scope.where == ()


def test_a_condition_on_a_collection_that_comes_with_it_narrows_nothing(site):
    site.start(drop_unwanted=True, collection=LIKE)
    site.start(collection=[LIKE, POST], where=HERON)
    assert site.config.scope.where == (HERON,)


@pytest.mark.parametrize("settings", [{"where": HERON}, {"backfill": "none"}])
def test_what_older_workers_would_ignore_is_refused_while_any_runs(site, settings):
    with pytest.raises(UsageError, match="older release"):
        site.start(**settings)
    site.start(drop_unwanted=True, **settings)
    site.start(**settings)
