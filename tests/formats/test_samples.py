"""What any release stored or sent must open whole in this one."""

import json

import pytest

from streams.atproto.frames import decode_frame
from streams.messages import FRAME_HINT, Message, Page
from streams.repos.audit import topic_copy
from streams.repos.handlers import backfill
from streams.repos.model.repo import Repo
from streams.repos.tables import buffer
from streams.runtime.api.rows import Counters, Rows
from streams.runtime.api.timers import Timer
from streams.runtime.testing import MemoryTable, blank_step
from streams.simulator.fold import Fold
from tests.formats import catalogue
from tests.formats.catalogue import ROLES, VERSIONS

by_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
MESSAGES = {
    model.model_fields["type"].default: model
    for model in catalogue.models().values()
    if issubclass(model, Message) and "type" in model.model_fields
}


def samples(version, *topics):
    found = catalogue.read(version / "samples.jsonl")
    return [sample for sample in found if not topics or sample[0] in topics]


def rows(version, role):
    return [(key, value) for _, key, value, _ in samples(version, f"{role}-state-changelog")]


def documents(version):
    return json.loads((version / "documents.json").read_text())


def messages(version):
    """The samples that are JSON with a version and a type."""
    sent = (value for topic, _, value, _ in samples(version) if "changelog" not in topic)
    return [json.loads(value) for value in sent if value.startswith(b'{"v":')]


def assert_kept(old, new):
    """Everything in `old` is in `new`: a model must not quietly drop a field that it once had."""
    if isinstance(old, dict):
        for name in old:
            assert_kept(old[name], new[name])
    elif isinstance(old, list) and all(isinstance(item, str | int) for item in old):
        assert sorted(old, key=str) == sorted(new, key=str)
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair)
    else:
        assert old == new


def assert_opens(model, stored):
    assert_kept(stored, json.loads(model.model_validate_json(json.dumps(stored)).model_dump_json()))


@by_version
def test_every_message_opens_whole(version):
    for message in messages(version):
        assert_opens(MESSAGES[message["type"]], message)
    for name, document in documents(version).items():
        assert_opens(catalogue.models()[name], document)


@by_version
@pytest.mark.parametrize("role", ROLES)
def test_every_row_opens_whole(version, role):
    families = catalogue.families(role)
    for key, value in rows(version, role):
        table = MemoryTable()
        table.write({key: value})
        prefix, _, name = key.decode().partition("/")
        if prefix == "timer-of":
            kind, _, subject = name.partition(" ")
            assert kind in catalogue.timers(role)
            assert Timer(kind).due(table, subject) > 0
        elif prefix not in ("timer", "config"):
            family = families[prefix.encode() + b"/"]
            if hasattr(family, "put"):
                step = blank_step()
                family.put(step, name, family.get(table, name))
                assert_kept(json.loads(value), json.loads(step.get(key)))
            elif isinstance(family, Counters):
                assert family.get(table, name) > 0


@by_version
def test_frames_pages_and_events_open(version):
    table = MemoryTable()
    table.write(dict(rows(version, "repos")))
    [(key, _)] = table.scan(b"held/")
    name = key.decode().removeprefix("held/")
    did = name.split()[0]
    frames = [(did.encode(), buffer.load(table, Repo(did=did), name).message.value)]
    frames += [(k, v) for _, k, v, more in samples(version, "frames") if FRAME_HINT not in more]
    assert all(decode_frame(frame).did.encode() == key for key, frame in frames)

    stored = [value for _, value in backfill._PARKED.items(table)]
    for value in stored + [value for _, _, value, _ in samples(version, "snapshots")]:
        assert Page.decode(value).encode() == value

    fold = Fold(strict=False)
    for _, key, value, _ in samples(version, "events"):
        fold.add(key, value)
    assert all((fold.records, fold.identities, fold.synced))


def test_every_format_in_the_source_has_a_sample():
    covered = {name for version in VERSIONS for name in documents(version)}
    covered |= {catalogue.name_of(MESSAGES[m["type"]]) for v in VERSIONS for m in messages(v)}
    missing = []
    for role in ROLES:
        keys = [key for version in VERSIONS for key, _ in rows(version, role)]
        for prefix, family in catalogue.families(role).items():
            if family is topic_copy._ROWS:  # of a scratch table, which no start reads again
                continue
            if not any(key.startswith(prefix) for key in keys):
                missing.append(f"{role}: {prefix.decode()}")
            elif isinstance(family, Rows):
                covered.add(catalogue.name_of(family.model))
    assert missing + sorted(catalogue.models().keys() - covered) == []
