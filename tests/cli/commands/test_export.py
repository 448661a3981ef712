"""`standpipe export` and `tail --once`, on a topic that the test writes."""

import json
import resource
import signal
import subprocess
import sys
import time

import duckdb
import pandas
import polars
import pytest

from streams.atproto.limits import MAX_NESTING
from streams.cli.errors import UsageError
from streams.cli.output import record_files
from streams.cli.output.record_files import ExportRow, format_of
from tests.gateway.samples import ALICE, BOB, CID, NOTE, REV, change, compact, synced, tombstone
from tests.support.instance import STANDPIPE, environment
from tests.support.kafka import create_topic, produce
from tests.support.waiting import wait_until

CAROL, DAVE = "did:plc:" + "c" * 24, "did:web:dave.example"
COLUMNS = ["uri", "did", "collection", "rkey", "cid", "rev", "record", "indexed_at"]
DEEP = json.loads("[" * (MAX_NESTING - 1) + "]" * (MAX_NESTING - 1))
# Each of these, late in a file, defeats a tool that guesses a type for nested JSON.
ODD = [
    {"text": {"a": 1, "A": 2}},
    {"text": 'nul \0, line\nbreak\u2028, "quote", \\ and 🦋', "late": 2**63 - 1},
    {"text": "x" * 900_000, "deep": DEEP},
    None,
]


def record(did, collection, rkey, value):
    body = {"live": False, "did": did, "rev": REV, "collection": collection, "rkey": rkey}
    body |= {"action": "create"} | ({"record": value} if value else {}) | {"cid": CID}
    return f"at://{did}/{collection}/{rkey}".encode(), compact({"type": "record", "record": body})


def account(did, status):
    body = {"did": did, "handle": "a.example", "is_active": status == "active", "status": status}
    return did.encode(), compact({"type": "identity", "identity": body})


EVENTS = [
    *(change(ALICE, f"n{number}") for number in range(2500)),
    change(ALICE, "n1", action="update", text="edited"),
    change(ALICE, "n2", action="delete"),
    tombstone(ALICE, "n2"),
    tombstone(ALICE, "n3"),
    synced(ALICE),
    *(record(ALICE, "com.example.odd", f"o{n}", value) for n, value in enumerate(ODD)),
    record(ALICE, "org.other.thing", "self", {"a": 1}),
    change(BOB, "hidden"),
    account(BOB, "takendown"),
    account(CAROL, "deactivated"),
    change(CAROL, "back"),
    account(CAROL, "active"),
    change(DAVE, "unannounced"),
]
HELLO = {"$type": NOTE, "text": "hello"}
PRESENT = {
    **{f"at://{ALICE}/{NOTE}/n{number}": HELLO for number in (0, *range(4, 2500))},
    f"at://{ALICE}/{NOTE}/n1": HELLO | {"text": "edited"},
    **{f"at://{ALICE}/com.example.odd/o{number}": value for number, value in enumerate(ODD)},
    f"at://{CAROL}/{NOTE}/back": HELLO,
    f"at://{DAVE}/{NOTE}/unannounced": HELLO,
}


@pytest.fixture(scope="module")
def aim(kafka, module_prefix):
    create_topic(kafka, module_prefix + "events", 3)
    for partition, dids in enumerate([(ALICE, BOB), (CAROL, DAVE)]):
        own = [pair for pair in EVENTS if any(did.encode() in pair[0] for did in dids)]
        produce(kafka, module_prefix + "events", own, partition)
    return ["--broker", kafka, "--topic-prefix", module_prefix]


def standpipe(folder, *arguments, **options):
    usual = {"cwd": folder, "env": environment(folder), "capture_output": True, "text": True}
    return subprocess.run([*STANDPIPE, *arguments], timeout=120, **usual | options)


def tables(path):
    """The file as each tool reads it, with no options."""
    is_parquet = path.suffix == ".parquet"
    yield duckdb.sql(f"SELECT * FROM '{path}'").to_arrow_table().to_pylist()
    yield (polars.read_parquet if is_parquet else polars.read_ndjson)(path).to_dicts()
    frame = pandas.read_parquet(path) if is_parquet else pandas.read_json(path, lines=True)
    yield frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("name", ["notes.jsonl", "notes.parquet"])
def test_three_tools_read_the_present_records_of_active_accounts(aim, tmp_path, name):
    done = standpipe(tmp_path, "export", *aim, "--collection", "com.example.*", "--output", name)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "% of the topic" in done.stderr
    assert done.stderr.endswith(f"Wrote {len(PRESENT):,} records to {name}.\n")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    for rows in tables(tmp_path / name):
        assert (list(rows[0]), len(rows)) == (COLUMNS, len(PRESENT))
        assert {row["uri"]: row["record"] and json.loads(row["record"]) for row in rows} == PRESENT
        *fields, _, indexed_at = rows[0].values()
        assert fields == [f"at://{ALICE}/{NOTE}/n0", ALICE, NOTE, "n0", CID, REV]
        assert abs(pandas.Timestamp(indexed_at).timestamp() - time.time()) < 3600


def test_a_parquet_file_of_nothing_still_has_its_columns(aim, tmp_path):
    standpipe(tmp_path, "export", *aim, "--collection", "a.b.c", "-o", "x.parquet", check=True)
    assert polars.read_parquet(tmp_path / "x.parquet").columns == COLUMNS


def test_parquet_is_written_in_groups_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(record_files, "_ROW_GROUP_BYTES", 1000)
    path = tmp_path / "x.parquet"
    with format_of(path)(path) as write:
        for number in range(7):
            write(ExportRow("", "", "", str(number), "", "", "x" * 400, 0))
    groups = f"SELECT count(DISTINCT row_group_id) FROM parquet_metadata('{path}')"
    assert duckdb.sql(groups).fetchall() == [(3,)]
    assert "".join(polars.read_parquet(path)["rkey"]) == "0123456"


@pytest.mark.parametrize("name", ["old.jsonl", "old.parquet"])
def test_a_failed_write_leaves_the_file_that_was_there(aim, tmp_path, name):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    (tmp_path / name).write_text("before")
    done = standpipe(tmp_path, "export", *aim, "-o", name, preexec_fn=little_room)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot write {name} (")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "before"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_export_that_is_stopped_leaves_nothing(kafka, prefix, tmp_path, number):
    create_topic(kafka, prefix + "events", 1)
    produce(kafka, prefix + "events", (change(ALICE, rkey) for rkey in range(30_000)))
    command = [*STANDPIPE, "export", "--broker", kafka, "--topic-prefix", prefix, "-o", "x.jsonl"]
    options = {"cwd": tmp_path, "env": environment(tmp_path), "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        assert b"% of the topic" in process.stderr.readline()
        process.send_signal(number)
        wait_until(lambda: process.poll() is not None, what="the export to end")
        assert (process.returncode, b"Traceback" in process.stderr.read()) == (130, False)
    assert list(tmp_path.iterdir()) == []


def test_what_cannot_work_is_refused_with_the_way_out(aim, tmp_path, monkeypatch):
    for output, cause in {"x.csv": ".jsonl or .parquet", "no/x.jsonl": "no folder"}.items():
        done = standpipe(tmp_path, "export", *aim, "--output", output)
        assert (done.returncode, cause in done.stderr) == (2, True)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="`parquet` extra"):
        format_of(tmp_path / "x.parquet")


def test_tail_once_prints_what_the_topic_holds_and_ends(aim, tmp_path):
    lines = standpipe(tmp_path, "tail", "--once", *aim, check=True).stdout.split("\n")[:-1]
    assert len(lines) == len(EVENTS) - 1  # a delete and its tombstone are one event
    done = standpipe(tmp_path, "tail", "--once", "--collection", "org.other.*", *aim, check=True)
    assert json.loads(done.stdout)["record"]["rkey"] == "self"
