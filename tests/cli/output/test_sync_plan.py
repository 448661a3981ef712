from streams.cli.output.sync_plan import sentences
from streams.scope import Config, Scope
from streams.settings import Settings

APP, NOTE = "com.example.*", "com.example.note"


def said(signals=(), collections=(), mode="signal", **ways):
    scope = Scope(mode=mode, signals=signals, collections=collections)
    return " ".join(sentences(Config(scope=scope, sources=["r.test"], **ways), plc_export=False))


def test_a_crawl_says_what_it_will_cost_and_the_way_out():
    assert "45 million describeRepo" in said([NOTE])
    assert "--discovery directory" in said([NOTE])
    assert "describeRepo" not in said(mode="manual")


def test_a_prefix_names_the_exact_collections_that_fit_it():
    text = said([APP], [APP, NOTE, "app.bsky.actor.profile"], discovery="directory")
    assert f"asking https://r.test for {NOTE}, and by live writes. More collections of" in text


def test_a_prefix_alone_says_how_to_find_earlier_users():
    assert "Name one with --collection" in said([APP], [APP], discovery="directory")


def test_the_live_source_is_named():
    assert "the firehose of https://r.test" in said()
    assert "hints from https://j.test" in said(jetstreams=["j.test"])


def test_the_whole_network_is_told_of_the_plc_export():
    assert "--plc-export" in said(mode="full")
    assert "--plc-export" not in said([NOTE])


def test_only_the_public_directory_is_said_to_take_days():
    config = Config(scope=Scope(mode="full"), sources=["r.test"])
    assert "ten days" in " ".join(sentences(config, False, Settings().plc))
    assert "ten days" not in " ".join(sentences(config, False, "http://127.0.0.1:2601"))
