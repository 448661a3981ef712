"""The soak can fail: what it compares a database by objects to each kind of wrong."""

import pytest

from streams.database.location import DatabaseLocation
from streams.simulator.fold import Fold
from tests.database.contents import Contents
from tests.database.events import identity, put, write

URI = "at://did:plc:a/com.example.like/1"


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE records SET cid = 'other'", URI),
        ("UPDATE accounts SET handle = 'other.test'", "did:plc:a"),
        ("UPDATE standpipe_targets SET dids = 2", "targets"),
        ("DELETE FROM standpipe_pairs", "pairs"),
    ],
)
def test_a_database_that_is_not_the_fold_is_objected_to(tmp_path, damage, named):
    database, fold = str(tmp_path / "app.db"), Fold()
    events = [identity("did:plc:a"), put(URI, {"subject": "did:plc:b", "via": "did:plc:c"})]
    for event in events:
        fold.add(event.key, event.value)
    write(database, events)
    assert Contents(database).differences(fold) == []
    with DatabaseLocation.parse(database).writer() as session:
        session.rows(damage)
    assert [line.split(": ")[0] for line in Contents(database).differences(fold)] == [named]
