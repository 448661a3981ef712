"""The `owners` topic: where each worker listens, which partition it took, and the shared secret.

It is read uncommitted, so that a dead worker's open transaction hides nothing that follows it.
"""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field

from pydantic import ValidationError

from streams.runtime.api.rows import Row, encode_row
from streams.runtime.api.step import Output
from streams.runtime.kafka import clients
from streams.runtime.kafka.reader import read_all
from streams.settings import Settings
from streams.views.problems import Problem

TOPIC = "owners"
FORMAT = 2
_WORKER, _SECRET = b"worker/", b"secret/"


class Announcement(Row):
    role: str
    worker: str
    url: str
    partitions: int  # that the role has in all
    format: int = 1  # the newest that this worker knows

    @property
    def key(self) -> bytes:
        return _WORKER + f"{self.role}/{self.worker}".encode()

    def ownership(self, partition: int) -> Output:
        """The record which says that this worker has taken a partition."""
        return (TOPIC, 0, f"{self.role}/{partition}".encode(), encode_row(self), ())

    def token(self, secret: str) -> str:
        """What a peer shows this worker. It is of no use to whatever else is at that address."""
        return hmac.new(secret.encode(), self.key, hashlib.sha256).hexdigest()


class WorkerStatus(Row):
    """A worker's answer about itself."""

    working: list[int]
    restoring: list[int]
    standby: list[int]
    stopped: dict[int, str] = {}  # noqa: RUF012  # why, by partition
    problems: list[Problem] = []  # noqa: RUF012


@dataclass
class Registry:
    """The topic, folded."""

    secret: str | None = None
    workers: dict[bytes, Announcement] = field(default_factory=dict)
    owners: dict[bytes, Announcement] = field(default_factory=dict)

    def apply(self, key: bytes | None, value: bytes | None) -> None:
        if not key:
            return
        if key.startswith(_SECRET):
            # Each has its own key, so compaction keeps them all and the first stays first.
            self.secret = self.secret or (value or b"").decode(errors="replace")
            return
        entries = self.workers if key.startswith(_WORKER) else self.owners
        try:
            entries[key] = Announcement.model_validate_json(value or b"")
        except ValidationError:
            entries.pop(key, None)

    def owner(self, role: str, partition: int) -> Announcement | None:
        return self.owners.get(f"{role}/{partition}".encode())


async def publish(settings: Settings, key: bytes, value: bytes | None) -> None:
    async with clients.producer(settings) as producer:
        await producer.send_and_wait(settings.topic_prefix + TOPIC, value, key, partition=0)


async def publish_secret(settings: Settings, secret: str) -> None:
    await publish(settings, _SECRET + secrets.token_hex(8).encode(), secret.encode())


async def read_registry(settings: Settings) -> Registry:
    registry = Registry()
    for record in await read_all(settings, TOPIC, isolation_level="read_uncommitted"):
        registry.apply(record.key, record.value)
    return registry


async def shared_secret(settings: Settings) -> str:
    """The configured secret, or else the first that any worker of this deployment made."""
    if settings.cluster_secret:
        return settings.cluster_secret.get_secret_value()
    while True:
        if secret := (await read_registry(settings)).secret:
            return secret
        await publish_secret(settings, secrets.token_hex(32))
