"""What `--app` stands for, and what overrides or contradicts it."""

import pytest

from streams.cli.settings.implied import BLUESKY_JETSTREAMS, with_collections
from tests.cli.settings.test_options import refusal, settings

APP, NOTE, PROFILE = "com.example.*", "com.example.note", "app.bsky.actor.profile"


@pytest.mark.parametrize("way", ["flag", "variable", "file"])
def test_app_stands_for_the_cheap_ways(way, tmp_path, monkeypatch):
    (tmp_path / "s.yaml").write_text(f"app: {APP}")
    if way == "variable":
        monkeypatch.setenv("STANDPIPE_APP", APP)
    made = settings(
        *{"flag": ["--app", APP], "file": ["--config", tmp_path / "s.yaml"]}.get(way, [])
    )
    assert (made.mode, made.signal, made.collection) == ("signal", (APP,), (APP,))
    assert (made.discovery, made.backfill, made.single_process) == ("directory", "auto", True)
    assert made.jetstream == BLUESKY_JETSTREAMS


@pytest.mark.parametrize(
    ("more", "name", "value"),
    [
        (f"--collection={PROFILE}", "collection", (APP, PROFILE)),
        (f"--signal={NOTE}", "signal", (NOTE,)),
        ("--discovery=crawl", "discovery", "crawl"),
        ("--backfill=export", "backfill", "export"),
        ("--no-single-process", "single_process", False),
        ("--workers=repos=2", "single_process", False),
        ("--relay=r.test", "jetstream", ()),
        ("--jetstream=j.test", "jetstream", ("https://j.test",)),
    ],
)
def test_each_part_can_be_overridden(more, name, value):
    assert getattr(settings("--app", APP, more), name) == value


def test_naming_a_directory_means_asking_it():
    assert settings("--signal", NOTE, "--directory=d.test").discovery == "directory"


@pytest.mark.parametrize(
    "pasted",
    [
        "wss://j.test/subscribe?wantedCollections=a.b.c&cursor=1",
        "wss://j.test/subscribe/",
        "wss://j.test/xrpc/network.bsky.jetstream.subscribeEvents?kinds=commit,identity",
        "wss://j.test?compress=true",
        "wss://j.test/",
    ],
)
def test_a_jetstream_is_taken_as_people_paste_it(pasted):
    assert settings("--jetstream", pasted).jetstream == ("https://j.test",)
    assert settings("--jetstream", f"{pasted},ws://k.test").jetstream[1:] == ("http://k.test",)


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (f"--app={APP} --full-network", "--app picks some repos while --full-network"),
        ("--discovery=directory --index-only", "--discovery directory picks some repos"),
        ("--directory=d.test --full-network", "--directory finds some repos"),
        (f"--app={APP} --discovery=crawl --directory=d.test", "--discovery crawl asks no"),
        ("--single-process --workers=repos=2", "--single-process has one worker of each role"),
        ("--app=notes", "--app is wrong: 'notes' is neither an NSID"),
        ("--jetstream=wss://j.test/other", "--jetstream is wrong"),
    ],
)
def test_a_contradiction_is_refused_by_name(arguments, start):
    assert refusal(*arguments.split()).startswith(start)


def test_lexicons_name_the_collections_of_a_prefix_and_widen_nothing():
    assert with_collections(settings("--app", APP), [NOTE, PROFILE]).collection == (APP, NOTE)
    assert with_collections(settings("--full-network"), [NOTE]).collection == ()
