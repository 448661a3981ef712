"""Garbage on any input topic is refused by name. It never counts as a handler's bug."""

import json
from dataclasses import replace
from random import Random

import cbor2
import pytest

from streams import messages as m
from tests.repos.stage import Stage

ODD = (None, "", "a b", "\0", "x" * 5000, -1, 2**70, 1e308, float("nan"), True, [], [""], {})


def exporting():
    """A stage, a repo whose export is asked for, and that export's only page."""
    stage = Stage(strict=False)
    did = stage.synced()
    stage.net.create(did)
    stage.frames()
    stage.send("repos-commands", m.Resync(did=did))
    ((_, page),) = stage.answers(did)
    return stage, did, page


def sound_inputs(stage, did, page):
    host, job = stage.net.truth(did).pds, page.job
    return [
        ("snapshots", page),
        ("heads", m.Head(did=did, job=job, status="active", rev=page.rev, commit=page.commit)),
        ("signals", m.Described(did=did, job=job, collections=page.collections)),
        ("retries", m.JobFailed(did=did, job=job, cause="host", detail="down", retry_at=1)),
        ("identities", m.Handle(did=did, handle="a.test")),
        ("discovered", m.Discovered(did=did, lister=host, from_pds=True, rev=page.rev, at=1)),
        ("discovered", m.PassEnded(lister=host, started=1)),
        ("discovered", m.CountPending(host=host, id=1)),
        ("repos-commands", m.Sweep(reason="test", at=1)),
        ("repos-commands", m.HostBack(host=host)),
        ("repos-commands", m.Strict(host=host)),
        ("repos-commands", m.Untrack(did=did)),
    ]


def damaged(random, message):
    value = message.encode()
    load, dump = (
        (cbor2.loads, cbor2.dumps)
        if isinstance(message, m.Page)
        else (json.loads, lambda parts: json.dumps(parts).encode())
    )
    parts, at = load(value), random.randrange(len(value))
    for name in parts:
        yield dump(parts | {name: random.choice(ODD)})
    yield value[:at]
    yield value[:at] + random.randbytes(1) + value[at + 1 :]
    yield random.randbytes(at + 1)


@pytest.mark.parametrize("seed", range(4))
def test_no_damaged_message_is_a_handler_error(seed):
    random, reasons = Random(seed), []
    stage, did, page = exporting()
    for number in range(len(sound_inputs(stage, did, page))):
        for variant in range(len(list(damaged(random, sound_inputs(stage, did, page)[number][1])))):
            stage.send("repos-commands", m.Track(did=did))
            stage.send("repos-commands", m.Resync(did=did))
            if did in stage.asked.lookups:
                stage.resolve(did)
            if did in stage.asked.jobs:
                page.job = stage.asked.jobs[did].id
            topic, message = sound_inputs(stage, did, page)[number]
            stage.cluster.feed(topic, did, list(damaged(random, message))[variant])
            stage.wait(1)
            reasons += stage.refusals()
    assert set(reasons) == {"bad-message"}


def test_no_damaged_frame_is_a_handler_error():
    random, stage = Random(1), Stage(strict=False)
    did = stage.synced()
    stage.net.create(did)
    stage.net.sync(did)
    stage.net.rotate_key(did)
    stage.net.deactivate(did)
    for frame in stage.frames() * 50:
        at = random.randrange(len(frame))
        for value in (frame[:at] + random.randbytes(1) + frame[at + 1 :], random.randbytes(at)):
            stage.cluster.feed("frames", did, value)
    stage.wait(1)
    reasons = set(stage.refusals())
    assert "bad-frame" in reasons
    assert "handler-error" not in reasons


class Key(bytes):
    def encode(self):
        return bytes(self)


@pytest.mark.parametrize(
    ("key", "headers"),
    [
        (Key(b"\xff\xfe"), []),
        (None, [m.FRAME_FROM_PDS]),
        (None, [m.FRAME_FROM_PDS, (m.FRAME_SOURCE, None)]),
        (None, [m.FRAME_FROM_PDS, (m.FRAME_SOURCE, b"\xff")]),
    ],
)
def test_a_frame_with_a_bad_key_or_header_is_a_bad_message(key, headers):
    stage = Stage(strict=False)
    did = stage.synced()
    stage.net.create(did)
    stage.cluster.feed("frames", key or did, stage.frames()[0], headers, partition=0)
    stage.wait(0)
    assert stage.refusals() == ["bad-message"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda page: replace(page, rev="soon"),
        lambda page: replace(page, paths=page.paths[::-1]),
        lambda page: replace(page, paths=[path + '" ' for path in page.paths]),
        lambda page: replace(page, upto=page.paths[0]),
        lambda page: replace(page, cids=[b"\0" * 36] * len(page.cids)),
        lambda page: replace(page, paths=[path + "\n" for path in page.paths]),
        lambda page: replace(page, paths=[path + "\u00e9" for path in page.paths]),
        lambda page: replace(
            page, cids=[page.cids[0], b"\1\x70" + page.cids[1][2:], *page.cids[2:]]
        ),
        lambda page: replace(
            page, cids=[page.cids[0][:4], page.cids[0][4:] + page.cids[1], *page.cids[2:]]
        ),
        lambda page: replace(page, records=[]),
        lambda page: replace(page, collections=["no nsid"]),
        lambda page: m.Head(did=page.did, job=page.job, status="active"),
        lambda page: m.Described(did=page.did, job=page.job, collections=[]),
    ],
)
def test_a_bad_answer_to_an_export_is_a_bad_message_and_the_copy_recovers(spoil):
    stage, _, page = exporting()
    answer = spoil(page)
    stage.send({m.Page: "snapshots", m.Head: "heads", m.Described: "signals"}[type(answer)], answer)
    assert stage.refusals() == ["bad-message"]
    stage.run()
    stage.assert_true_copy()


def test_a_bad_key_or_handle_from_a_look_up_is_a_bad_message():
    stage = Stage(strict=False)
    did = stage.net.create_account()
    stage.list(did)
    lookup = stage.asked.lookups[did].id
    stage.send(
        "identities", m.Identity(did=did, lookup=lookup, resolution="found", key="z", pds="p")
    )
    stage.send("identities", m.Handle(did=did, handle='no "handle'))
    assert stage.refusals() == ["bad-message"] * 2
