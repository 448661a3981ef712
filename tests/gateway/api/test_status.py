from streams.atproto.errors import Fault
from streams.gateway.api.status import undialled
from streams.gateway.http import wording
from streams.scope import Config, Discovery, Mode, Scope
from streams.views.firehose import SourceState, SourceView

RELAY, FIRST, SECOND = (f"https://{name}.example.com" for name in ("relay", "first", "second"))


def dialled(source):
    return SourceView.model_construct(source=source, dialled=True, state=SourceState.CONNECTED)


def test_with_jetstreams_health_waits_for_any_one_and_for_no_relay():
    config = Config(sources=(RELAY,), jetstreams=(FIRST, SECOND))
    assert undialled(config, [dialled(RELAY)]) == [FIRST]
    assert undialled(config, [dialled(SECOND)]) == []
    assert undialled(Config(sources=(RELAY,)), [dialled(SECOND)]) == [RELAY]


def test_the_way_of_discovery_names_the_directory_and_what_is_asked_of_it():
    scope = Scope(mode=Mode.SIGNAL, signals=("a.b.*",))
    config = Config(scope=scope, sources=(RELAY,), discovery=Discovery.DIRECTORY)
    assert f"directory {RELAY} for a.b.c, a.b.d" in wording.discovery(config, ["a.b.c", "a.b.d"])
    assert f"crawl of {RELAY}" in wording.discovery(Config(scope=scope, sources=(RELAY,)), [])


def test_every_fault_has_words():
    assert [fault for fault in Fault if wording.of_reason(fault).title == fault] == []
