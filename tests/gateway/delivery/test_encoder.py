import json

from streams.gateway.delivery.encoder import Encoder
from tests.gateway.samples import ALICE, change, identity, stored, synced, tombstone


def messages(batch):
    return [json.loads(parcel.data) for parcel in Encoder(4).singly(batch)]


def test_an_event_is_its_body_with_an_id_and_synced_is_left_out():
    pairs = [identity(ALICE), synced(ALICE), change(ALICE, "a", live=True)]
    assert messages(stored(pairs, partition=2)) == [
        {"id": 3, **json.loads(pairs[0][1])},
        {"id": 11, **json.loads(pairs[2][1])},
    ]


def test_only_live_records_are_barriers_whatever_their_text_says():
    pairs = [identity(ALICE), change(ALICE, "a", text='"live":true'), change(ALICE, "b", live=True)]
    parcels = list(Encoder(1).singly(stored(pairs)))
    assert [parcel.barrier for parcel in parcels] == [False, False, True]
    assert {parcel.lane for parcel in parcels} == {ALICE.encode()}


def test_a_tombstone_stands_in_for_its_delete_only_once_that_is_compacted_away():
    batch = stored([change(ALICE, "a", live=True, action="delete"), tombstone(ALICE, "a")])
    [delete], [stand_in] = messages(batch), messages(batch[1:])
    assert stand_in["record"] == delete["record"]


def test_runs_tile_the_batch_and_stay_small():
    batch = stored([change(ALICE, n, text="x" * 10_000) for n in range(100)], first=7)
    runs = list(Encoder(1).in_runs(batch))
    assert [run.start for run in runs] == [7, *(run.end for run in runs[:-1])]
    assert runs[-1].end == 107
    assert sum(run.events for run in runs) == 100
    assert max(len(run.data) for run in runs) < 300_000
