"""Reading `events`, and comparing it with a simulated network."""

from streams.simulator.fold import Fold
from tests.support.waiting import wait_until


def fold_of(reader):
    """Fold all that a `TopicReader` has now. No change may have come twice or out of order."""
    fold = Fold()
    for record in reader.read():
        fold.add(record.key, record.value)
    assert fold.violations == []
    return fold


def wait_for_truth(reader, network, dids=None):
    """Wait until the topic folds to the network's truth, and return the fold."""
    try:
        wait_until(lambda: not fold_of(reader).differences(network, dids), 120)
    finally:
        fold = fold_of(reader)
        assert fold.differences(network, dids) == []
    return fold


def changes(app, did):
    """(action, record key, live) of each of the account's record events, in order."""
    records = [event["record"] for event in app.events() if event["type"] == "record"]
    return [(each["action"], each["rkey"], each["live"]) for each in records if each["did"] == did]
