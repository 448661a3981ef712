"""How fast the gateway's queries answer: `python -m benchmarks.queries`.

The writer's own code fills a database, with no Kafka. Half of the records are notes, a tenth of
those one account's. The rest are likes, and two fifths of those are of one subject, each with a
second link. One account in a hundred is inactive. Then one client asks a gateway, over HTTP, for
pages of the default size at random depths.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlencode

import click
import orjson
import psutil

from benchmarks.report import Figures, json_option, show, size_option
from streams.broker.ports import free_port
from streams.broker.tether import tethered
from streams.database import schema
from streams.database.location import DatabaseLocation
from streams.database.writer import changes, tables
from streams.runtime.kafka.clients import Record
from streams.simulator.data.identifiers import tid
from tests.database.events import identity
from tests.support.instance import flags, network_settings
from tests.support.postgres import postgres_server
from tests.support.waiting import wait_until

NOTE, LIKE = "com.example.note", "com.example.like"
LINKS = "blue.microcosm.links."
SOURCE = f"{LIKE}:subject.uri"
_CID = "bafyreie5737gdxlw5i64vzichcalba3z2v5n6icifvx5xytvske7mr3hpm"
_PER_ACCOUNT = 20

Params = dict[str, Any]


class _Population:
    """Record `n` is a function of `n`. An account's come together, as in a backfill."""

    def __init__(self, records: int) -> None:
        self.records, self.accounts = records, records // _PER_ACCOUNT
        self.popular = self.note(0)

    def did(self, account: int) -> str:
        return f"did:plc:{account * 0x9E3779B97F4A7C15F39CC061 % 2**96:024x}"

    def uri(self, n: int) -> str:
        account, place = divmod(n, _PER_ACCOUNT)
        rkey = tid(1_700_000_000_000_000 + n * 2_654_435_761 % 2**45)
        return f"at://{self.did(account if place else 0)}/{NOTE if place < 10 else LIKE}/{rkey}"

    def note(self, seed: int) -> str:
        return self.uri(seed * 7919 % self.accounts * _PER_ACCOUNT + seed % 10)

    def active(self, random: Random) -> int:
        account = random.randrange(self.accounts)
        return account - (account % 100 == 99)

    def events(self) -> Iterator[Record]:
        for n in range(self.accounts * _PER_ACCOUNT):
            account, place = divmod(n, _PER_ACCOUNT)
            if place == 0:
                status = "takendown" if account % 100 == 99 else "active"
                yield identity(self.did(account), f"user{account}.test", status)
            if place < 10:
                value: dict[str, Any] = {"$type": NOTE, "text": f"Note {n}. " * 12}
            elif place < 14:
                via = {"uri": self.note(n % (self.accounts // 10 + 1)), "cid": _CID}
                value = {"$type": LIKE, "subject": {"uri": self.popular, "cid": _CID}, "via": via}
            else:
                value = {"$type": LIKE, "subject": {"uri": self.note(1 + n // 7), "cid": _CID}}
            uri = self.uri(n)
            did, collection, rkey = uri.split("/")[2:]
            body = {"live": False, "did": did, "rev": rkey, "collection": collection, "rkey": rkey}
            body |= {"action": "create", "record": value, "cid": _CID}
            yield Record(
                0, n, 0, uri.encode(), orjson.dumps({"type": "record", "record": body}), ()
            )


def _fill(database: str, people: _Population) -> None:
    events = people.events()
    with DatabaseLocation.parse(database).writer() as session:
        schema.create(session)
        while batch := list(islice(events, 20_000)):
            with session.transaction():
                tables.apply(session, changes.fold(batch, None))


@contextmanager
def _gateway(database: str) -> Iterator[tuple[HTTPConnection, psutil.Process]]:
    """A gateway whose broker and network are closed ports: these queries need neither."""
    port = free_port()
    own = {"bind": f"127.0.0.1:{port}", "broker": f"127.0.0.1:{free_port()}", "database": database}
    options = flags(network_settings() | own | {"log_level": "error"})
    command = tethered([sys.executable, "-m", "streams.cli", "worker", "gateway", *options])
    connection = HTTPConnection("127.0.0.1", port)

    def listens() -> bool:
        with suppress(ConnectionRefusedError):
            connection.connect()
        return connection.sock is not None

    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        wait_until(listens, what="the gateway")
        yield connection, psutil.Process(process.pid)


class _Asker:
    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection

    def ask(self, method: str, params: Params) -> tuple[Any, float]:
        path = f"/xrpc/{method}?{urlencode(params, doseq=True)}"
        began = time.perf_counter()
        self._connection.request("GET", path)
        body = (response := self._connection.getresponse()).read()
        seconds = time.perf_counter() - began
        if response.status != 200:
            raise click.ClickException(f"{path} was answered with {response.status}: {body!r}")
        return orjson.loads(body), seconds

    def walk(self, method: str, field: str, params: Params) -> tuple[list[str], int]:
        """Cursors from the first page to the last, and how many items there were."""
        cursors, items = [""], 0
        while True:
            page, _ = self.ask(method, params | {"limit": 1000, "cursor": cursors[-1]})
            items += len(page[field])
            if page["cursor"] is None:
                return cursors, items
            cursors.append(page["cursor"])


def _measure(database: str, people: _Population, requests: int) -> Figures:
    random = Random(1)
    popular = {"subject": people.popular, "source": SOURCE}
    pairs = popular | {"pathToOther": "via.uri"}
    figures: Figures = {}

    def note() -> str:
        return people.uri(people.active(random) * _PER_ACCOUNT + random.randrange(1, 10))

    def by_handle() -> Params:
        account = people.active(random)
        rkey = people.uri(account * _PER_ACCOUNT + 1).rpartition("/")[2]
        return {"repo": f"user{account}.test", "collection": NOTE, "rkey": rkey}

    def dids() -> list[str]:
        return [people.did(people.active(random)) for _ in range(10)]

    with _gateway(database) as (connection, process):
        asker = _Asker(connection)

        def deep(method: str, field: str, params: Params) -> Callable[[], Params]:
            cursors, figures[f"Items of {method}"] = asker.walk(LINKS + method, field, params)
            return lambda: params | {"cursor": random.choice(cursors)}

        largest = {"repo": people.did(0), "collection": NOTE}
        cases: dict[str, Callable[[], Params]] = {
            "com.atproto.repo.getRecord": by_handle,
            "blue.microcosm.repo.getRecordByUri": lambda: {"at_uri": note()},
            "com.atproto.repo.listRecords": lambda: largest | {"cursor": note().split("/")[4]},
            f"{LINKS}getBacklinksCount": lambda: popular,
            f"{LINKS}getBacklinks": deep("getBacklinks", "records", popular),
            f"{LINKS}getBacklinks of any note": lambda: {"subject": note(), "source": SOURCE},
            f"{LINKS}getBacklinks by 10 DIDs": lambda: popular | {"did": dids()},
            f"{LINKS}getBacklinkDids": deep("getBacklinkDids", "linking_dids", popular),
            f"{LINKS}getManyToMany": deep("getManyToMany", "items", pairs),
            f"{LINKS}getManyToMany by 10 DIDs": lambda: pairs | {"linkDid": dids()},
            f"{LINKS}getManyToMany to 10 others": lambda: (
                pairs | {"otherSubject": [people.note(random.randrange(100)) for _ in range(10)]}
            ),
            f"{LINKS}getManyToManyCounts": deep(
                "getManyToManyCounts", "counts_by_other_subject", pairs
            ),
        }
        figures["Gateway MB before"] = _megabytes(process)
        for name, params in cases.items():
            times = sorted(asker.ask(name.split()[0], params())[1] for _ in range(requests))
            for percent in (50, 99):
                seconds = times[len(times) * percent // 100]
                figures[f"{name.rpartition('.')[2]}, p{percent} ms"] = seconds * 1000
        figures["Gateway MB after"] = _megabytes(process)
    return figures


def _megabytes(process: psutil.Process) -> float:
    return max(each.memory_info().rss for each in (process, *process.children())) / 1e6


@click.command()
@size_option("--records", 5_000_000, "Records in the database. A fifth link to one subject.")
@size_option("--requests", 1000, "Requests of each kind.")
@click.option(
    "--engine",
    "engines",
    type=click.Choice(["sqlite", "postgres"]),
    multiple=True,
    default=["sqlite", "postgres"],
    help="Only this one.",
)
@json_option
def main(records: int, requests: int, engines: tuple[str, ...], as_json: bool) -> None:
    """Time the record and link queries, on deep pages and for a subject with very many links."""
    people, columns = _Population(max(records, 100 * _PER_ACCOUNT)), {}
    for engine in engines:
        with ExitStack() as stack:
            if engine == "sqlite":
                database = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "app.db"))
            else:
                server = postgres_server(shared_buffers="1GB", fsync="off", max_wal_size="4GB")
                database = stack.enter_context(server).create_database()
            began = time.monotonic()
            _fill(database, people)
            filled = {"Records": people.records, "Seconds to fill": time.monotonic() - began}
            columns[engine] = filled | _measure(database, people, requests)
    show(columns, as_json=as_json)


if __name__ == "__main__":
    main()
