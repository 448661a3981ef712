"""Fills the changelogs with more repos than could be synced in a benchmark's time.

The real handlers of `repos` and `identity` take one repo to its state. The rows that they wrote
are then copied under other DIDs, handles and hosts, and the counters raised to match.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random

from confluent_kafka import Producer

from benchmarks.readers import read_all
from streams.hosts.export.paging import ExportSpec, verify
from streams.identity import role as identity
from streams.identity.did.fetches import due_fetches, on_fetched
from streams.identity.handles.checks import due_checks, on_checked
from streams.identity.tables import FetchLane
from streams.messages import Cause, Configure, Discovered, Job, JobFailed
from streams.net.handles import HandleResolution
from streams.net.outcomes import Reply
from streams.repos import role as repos
from streams.repos.lifecycle.unit_of_work import end_arrival
from streams.repos.tables import arrivals
from streams.runtime.api.step import partition_for
from streams.runtime.engine.tables.changelog import CHECKPOINT
from streams.runtime.kafka.topics import changelog_of, declared
from streams.runtime.testing import Cluster
from streams.scope import Config
from streams.settings import Settings
from streams.simulator.data.identifiers import random_did
from streams.simulator.network import Network

ROLES = ("repos", "identity")
_RECORDS = 10  # in each repo: the size of the record index is not what is measured here
_METHOD = "did:plc:"
_is_counter = re.compile(rb"\x01\d+").fullmatch


class Model:
    """The rows of one repo: synced, or with an export that failed and waits to be tried again."""

    def __init__(self, config: Config, *, failing: bool) -> None:
        network = Network(pdses=1)
        (did,) = network.populate(1, _RECORDS, handles=False)
        handle = network.change_handle(did, f"{did.removeprefix(_METHOD)}.sim.test")
        settings = Settings(plc=network.plc.url)
        cluster = Cluster(repos.build(settings), identity.build(settings), now=time.time())
        for role in ROLES:
            cluster.feed(f"{role}-commands", None, Configure(config=config))
        cluster.settle()
        empty = {role: set(cluster.table(role).rows) for role in ROLES}

        truth = network.truth(did)
        listed = Discovered(did=did, lister=truth.pds, from_pds=True, rev=truth.rev, at=cluster.now)
        cluster.feed("discovered", did, listed)
        cluster.settle()
        _resolve(cluster, settings, network, did, handle)
        (job,) = cluster.decoded("jobs", Job)
        if failing:
            failure = JobFailed(did=did, job=job.id, cause=Cause.OTHER, detail="HTTP 500")
            cluster.feed("retries", did, failure)
        else:
            order = ExportSpec(did=did, job=job.id, key=job.key, filter=job.filter, now=cluster.now)
            (page,), _ = verify(order, network.export(did))
            cluster.feed("snapshots", did, page)
        cluster.settle()
        for each in cluster.submit("repos", arrivals.end_all):
            cluster.submit("repos", partial(end_arrival, did=each))

        self._name, self._host = did.removeprefix(_METHOD).encode(), truth.pds.encode()
        self._rows: dict[str, list[tuple[bytes, bytes]]] = {role: [] for role in ROLES}
        self.counters: dict[str, dict[bytes, int]] = {role: {} for role in ROLES}
        for role in ROLES:
            for key, value in cluster.table(role).rows.items():
                if self._name in key:
                    self._rows[role].append((key, value))
                elif key not in empty[role] and _is_counter(value):
                    self.counters[role][key] = int(value[1:])

    def rows(self, role: str, did: str, pds: str) -> Iterator[tuple[bytes, bytes]]:
        name, host = did.removeprefix(_METHOD).encode(), pds.encode()
        for key, value in self._rows[role]:
            yield (
                key.replace(self._name, name).replace(self._host, host),
                value.replace(self._name, name).replace(self._host, host),
            )


def fill(broker: str, config: Config, count: int, failing: int, hosts: Sequence[str]) -> None:
    """Add `count` tracked repos, `failing` of them with a retry. No worker may be running."""
    producer = Producer(
        {"bootstrap.servers": broker, "compression.type": "lz4", "linger.ms": 100}
        | {"max.in.flight": 1, "queue.buffering.max.messages": 1_000_000}
    )
    models = {flag: Model(config, failing=flag) for flag in (False, True)}
    for role in ROLES:
        topic, partitions = "standpipe." + changelog_of(role), declared().partitions[role]
        stored = {(each.partition(), each.key()): each.value() for each in read_all(broker, topic)}
        placed: Counter[tuple[int, Model]] = Counter()
        random = Random("filler")  # the same DIDs for each role
        for number in range(count):
            did, model = random_did(random), models[number < failing]
            partition = partition_for(did, partitions)
            placed[partition, model] += 1
            for key, value in model.rows(role, did, hosts[number % len(hosts)]):
                producer.produce(topic, value, key, partition)
            if number % 20_000 == 0 or number == count - 1:
                # A restore reads again whatever follows the last checkpoint.
                for each in range(partitions):
                    producer.produce(topic, stored[each, CHECKPOINT], CHECKPOINT, each)
                producer.flush()
        for (partition, model), times in placed.items():
            for key, each in model.counters[role].items():
                total = int((stored.get((partition, key)) or b"\0010")[1:]) + each * times
                stored[partition, key] = value = b"\1%d" % total
                producer.produce(topic, value, key, partition)
        producer.flush()


def _resolve(cluster: Cluster, settings: Settings, network: Network, did: str, handle: str) -> None:
    table, now = cluster.table("identity"), cluster.now
    (fetch,) = due_fetches(table, settings, FetchLane.PLC, now, 1)
    reply = Reply(fetch.url, 200, {}, network.answer(fetch.url).body)
    cluster.submit(
        "identity", partial(on_fetched, settings=settings, fetch=fetch, outcome=reply, started=now)
    )
    (check,) = due_checks(table, settings, now, 1)
    cluster.submit(
        "identity",
        lambda step: on_checked(step, settings, check, handle, HandleResolution(did=did), now),
    )
    cluster.settle()
