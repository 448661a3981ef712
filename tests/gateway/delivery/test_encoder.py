import json

from streams.gateway.delivery.encoder import Encoder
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
