"""Frames that wait until their repo can take them, in order of rev."""

from hashlib import blake2b
from typing import NamedTuple

import cbor2

from streams.repos.model.repo import Repo
from streams.runtime.api.rows import SEP, Keyspace
from streams.runtime.api.step import Incoming, Step, Table

_HELD = Keyspace("held")
_RECEIVED = "received"  # kept among the headers, since the row of format 1 has no room for more


class Arrival(NamedTuple):
    """A frame, and the repo's `serial` when it came: any request with a higher id is later."""

    message: Incoming
    serial: int
    authentic: bool = False  # its signature and source were good when it came


def hold(step: Step, repo: Repo, rev: str, arrival: Arrival) -> None:
    message = arrival.message
    name = SEP.join((repo.did, rev, blake2b(message.value, digest_size=8).hexdigest()))
    if step.get(_HELD.key(name)) is None:
        headers = [*message.headers, (_RECEIVED, b"%.3f" % message.time)]
        value = cbor2.dumps([1, arrival.serial, arrival.authentic, headers, message.value])
        step.put(_HELD.key(name), value)
        repo.frame_held(len(value), step.now)


def names(table: Table, repo: Repo, limit: int | None = None) -> list[str]:
    """The held frames' names, oldest first."""
    return _HELD.names(table, repo.did + SEP, limit=min(repo.held, limit or repo.held))


def load(table: Table, repo: Repo, name: str) -> Arrival:
    _, serial, authentic, headers, value = cbor2.loads(table.get(_HELD.key(name)) or b"")
    time = float(dict(headers).get(_RECEIVED, 0))
    sent = [tuple(pair) for pair in headers if pair[0] != _RECEIVED]
    return Arrival(Incoming("frames", repo.did.encode(), value, sent, time), serial, authentic)


def release(step: Step, repo: Repo, name: str) -> None:
    repo.frame_released(len(step.get(_HELD.key(name)) or b""))
    _HELD.delete(step, name)


def release_all(step: Step, repo: Repo) -> None:
    for name in names(step, repo):
        release(step, repo, name)
