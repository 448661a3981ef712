"""A move of the in-memory cluster, by the code that lays out a real one."""

import json
from importlib import import_module

from streams.move.image import DeploymentManifest
from streams.move.layout import Layout
from streams.move.tables import MovedRole
from streams.runtime.engine.tables.changelog import CHECKPOINT
from streams.runtime.kafka.reader import Record
from streams.runtime.kafka.topics import changelog_of
from streams.runtime.testing import Cluster, MemoryTable


def rules_of(role):
    return import_module(f"streams.{role}.moving").RULES


def counts_of(cluster, roles):
    return {role: cluster.partitions[changelog_of(role)] for role in roles}


def _records(cluster, topic, starts=None):
    """A topic's messages from each partition's start on, in the order in which they were sent."""
    places = {
        id(message): (number, offset)
        for number in range(cluster.partitions[topic])
        for offset, message in enumerate(cluster.messages(topic, number))
        if offset >= (starts[number] if starts else 0)
    }
    return [
        Record(*places[id(each)], round(each.time * 1000), each.key, each.value, each.headers)
        for each in cluster.messages(topic)
        if id(each) in places
    ]


def unhandled(cluster, role):
    """By input topic, the messages that lie beyond the role's checkpoints."""
    count = cluster.partitions[changelog_of(role.name)]
    stored = [cluster.table(role.name, partition=n).get(CHECKPOINT) for n in range(count)]
    offsets = [json.loads(each or "{}").get("watermarks", {}) for each in stored]
    return {
        topic: _records(cluster, topic, [each.get(topic, 0) for each in offsets])
        for topic in role.handlers
    }


def moved(cluster, roles, partitions):
    """A new cluster with these counts. `roles` are by name; those left out stay as they are."""
    old = counts_of(cluster, roles)
    manifest = DeploymentManifest(prefix="", partitions=old, spans={})
    rules = {name: MovedRole(role, rules_of(name)) for name, role in roles.items()}
    layout = Layout(manifest, rules, old | partitions, "", MemoryTable())
    new = Cluster(*roles.values(), partitions=old | partitions, now=cluster.now)
    changelogs = {changelog_of(role): role for role in roles}

    def write(topic, shares):
        for number, share in enumerate(shares):
            for record in share:
                if topic in changelogs:
                    new.table(changelogs[topic], partition=number).write({record.key: record.value})
                new.now = record.timestamp / 1000
                new.feed(topic, record.key, record.value, record.headers, partition=number)

    write("events", layout.place("events", _records(cluster, "events")))
    for name, role in roles.items():
        rows = [each for each in _records(cluster, changelog_of(name)) if each.key != CHECKPOINT]
        for topic, records in {changelog_of(name): rows, **unhandled(cluster, role)}.items():
            write(topic, layout.place(topic, records))
    for topic, shares in layout.remainder(cluster.now):
        write(topic, shares)
    new.now = cluster.now
    return new
