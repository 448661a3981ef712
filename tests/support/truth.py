"""Comparing `events` with a simulated network, for runs that no `Instance` started."""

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
