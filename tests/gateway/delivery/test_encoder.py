import json

import cbor2
import pytest

from streams import client
from streams.atproto.data.records import record_json
from streams.gateway.delivery.encoder import Encoder, text_frame
from streams.repos.model.repo import Repo
from streams.repos.sync.events import emit_records
from streams.runtime.testing import blank_step
from tests.gateway.samples import ALICE, change, identity, stored, synced, tombstone


def messages(batch):
    return [json.loads(envelope.data) for envelope in Encoder(4).one_per_event(batch)]


def test_an_event_is_its_body_with_an_id_and_synced_is_left_out():
    pairs = [identity(ALICE), synced(ALICE), change(ALICE, "a", live=True)]
    assert messages(stored(pairs, partition=2)) == [
        {"id": 3, **json.loads(pairs[0][1])},
        {"id": 11, **json.loads(pairs[2][1])},
    ]


def test_only_live_records_are_barriers_whatever_their_text_says():
    pairs = [identity(ALICE), change(ALICE, "a", text='"live":true'), change(ALICE, "b", live=True)]
    envelopes = list(Encoder(1).one_per_event(stored(pairs)))
    assert [envelope.barrier for envelope in envelopes] == [False, False, True]
    assert {envelope.ordering_key for envelope in envelopes} == {ALICE.encode()}


def test_a_tombstone_stands_in_for_its_delete_only_once_that_is_compacted_away():
    batch = stored([change(ALICE, "a", live=True, action="delete"), tombstone(ALICE, "a")])
    [delete], [stand_in] = messages(batch), messages(batch[1:])
    assert stand_in["record"] == delete["record"]


def test_joined_envelopes_tile_the_batch_and_stay_small():
    batch = stored([change(ALICE, n, text="x" * 10_000) for n in range(100)], first=7)
    envelopes = list(Encoder(1).joined(batch))
    assert [each.start for each in envelopes] == [7, *(each.end for each in envelopes[:-1])]
    assert envelopes[-1].end == 107
    assert sum(each.events for each in envelopes) == 100
    assert max(len(each.data) for each in envelopes) < 300_000


@pytest.mark.parametrize("number", [0.5, 2**53, -(2**64)])
def test_a_number_that_strict_clients_refuse_reaches_kafka_consumers_only(number):
    step, repo = blank_step(), Repo(did=ALICE, rev="3k")
    cid = b"\x01\x71\x12\x20" + bytes(32)
    values = [{"a": 1, "record": {"n": number}}, {"text": " " * 200}]
    changes = [("update", "a.b.c/k", cid, record_json(cbor2.dumps(v)), cid) for v in values]
    emit_records(step, repo, changes, live=True)
    batch = stored([(key, value) for _, _, key, value, _ in step.outputs])
    assert [client._parse(record.value).record for record in batch] == values
    assert repr(client._parse(batch[0].value).record["record"]["n"]) == repr(number)

    odd, usual = (json.loads(record.value)["record"] for record in batch)
    del odd["record"]
    assert [message["record"] for message in messages(batch)] == [odd, usual]
    (joined,) = Encoder(4).joined(batch)
    assert joined.data == b"".join(text_frame(e.data) for e in Encoder(4).one_per_event(batch))


def test_joined_frames_of_every_size_and_kind_are_those_of_single_events():
    sizes = [*range(3850, 4100, 7), *range(65_250, 65_550, 7)]
    pairs = [change(ALICE, n, text="x" * n) for n in sizes]
    pairs += [synced(ALICE), (b"k", b'{"a":1}'), change(ALICE, "a", action="delete")]
    # The first tombstone follows its delete, in another batch. The second stands in for one.
    whole = stored([*pairs, tombstone(ALICE, "a"), tombstone(ALICE, "b")])
    encoder = Encoder(4)
    joined = [each for batch in (whole[:-2], whole[-2:]) for each in encoder.joined(batch)]
    frames = [text_frame(each.data) for each in Encoder(4).one_per_event(whole)]
    assert b"".join(each.data for each in joined) == b"".join(frames)
    assert sum(each.events for each in joined) == len(frames) == len(pairs)
