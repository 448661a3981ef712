import random

import pytest

from streams import metrics
from streams.runtime.api.step import MAX_BYTES, MAX_WRITES, murmur2, partition_for
from streams.runtime.testing import MemoryTable, blank_step
from tests.support.kafka import create_topic, produce, read_topic


def test_keys_go_to_the_partition_that_an_independent_client_chooses(kafka, prefix):
    rng = random.Random(1)
    keys = ["".join(rng.choices("abcé:/日", k=length)) for length in range(1, 60)]
    create_topic(kafka, prefix + "keys", 7)
    produce(kafka, prefix + "keys", [(key.encode(), b"") for key in keys])
    chosen = {
        record.key.decode(): record.partition for record in read_topic(kafka, prefix + "keys")
    }
    assert chosen == {key: partition_for(key, 7) for key in keys}


@pytest.mark.parametrize("seed", range(30))
def test_reads_see_the_table_under_the_steps_changes_through_any_rollback(seed):
    rng = random.Random(seed)
    keys = [a + b for a in (b"a/", b"b/", b"b0") for b in (b"", b"1", b"2", b"21", b"3")]
    table = MemoryTable()
    table.write(dict.fromkeys(rng.sample(keys, 7), b"stored"))
    step, model = blank_step(table), dict(table.rows)
    mark, marked = step.savepoint(), dict(model)
    for turn in range(100):
        key, action = rng.choice(keys), rng.random()
        if action < 0.4:
            step.put(key, b"%d" % turn)
            model[key] = b"%d" % turn
        elif action < 0.8:
            step.delete(key)
            model.pop(key, None)
        elif action < 0.9:
            mark, marked = step.savepoint(), dict(model)
        else:
            step.rollback(mark)
            model = dict(marked)
        prefix, start = rng.choice([b"", b"a/", b"b/", b"b/2"]), rng.choice([b"", *keys])
        wanted = sorted((k, v) for k, v in model.items() if k.startswith(prefix) and k >= start)
        assert list(step.scan(prefix, start)) == wanted
        assert step.get(key) == model.get(key)
    table.write(step.changes)
    assert table.rows == model


def test_a_rollback_forgets_outputs_counts_callbacks_and_the_memo():
    step, called = blank_step(), []
    step.send("events", "kept", b"1")
    step.after_commit(lambda: called.append("kept"))
    mark, size = step.savepoint(), step.size
    step.send("events", "undone", b"2")
    step.count(metrics.SWEEPS, "undone")
    step.after_commit(lambda: called.append("undone"))
    step.memo["derived"] = 1
    step.rollback(mark)
    assert called == []
    step.committed()
    assert [output[2] for output in step.outputs] == [b"kept"]
    assert (called, step.counted(), step.memo, step.size) == (["kept"], {}, {}, size)


def test_a_step_is_full_by_bytes_or_by_count():
    large, many = blank_step(), blank_step()
    assert not large.full
    large.extend([("events", 0, None, bytes(MAX_BYTES + 1), ())])
    many.extend([("events", 0, b"key", None, ())] * (MAX_WRITES + 1))
    assert large.full
    assert many.full


def test_a_message_goes_to_its_keys_partition_and_a_broadcast_to_all():
    step = blank_step()
    step.partitions = {"jobs": 3}
    step.send("jobs", "host", b"one")
    step.broadcast("jobs", b"all")
    assert [output[1:4] for output in step.outputs] == [
        (murmur2(b"host") % 3, b"host", b"one"),
        *((number, None, b"all") for number in range(3)),
    ]
    assert step.owns("jobs", "host") == (murmur2(b"host") % 3 == 0)
