"""The two ends of `standpipe move`: which the options name, and reaching each."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streams.broker.errors import BrokerError
from streams.broker.server import Broker
from streams.cli.connect import instance_file
from streams.cli.errors import CommandError, UsageError
from streams.cli.settings import loader
from streams.cli.settings.loader import Given, Layer
from streams.cli.settings.options import RawSettings
from streams.settings import KafkaSettings, Settings

# These describe the new topics, whichever broker they are on.
OF_NEW_TOPICS = ("partitions", "replication", "min_isr", "topic_config", "compression")

# A broker that is started only for a move removes nothing meanwhile, however old.
_NEVER = str(2**31 - 1)
_UNTOUCHED = {
    "log.cleaner.enable": "false",
    "log.initial.task.delay.ms": _NEVER,
    "offsets.retention.check.interval.ms": _NEVER,
}


@dataclass(frozen=True)
class MoveEnd:
    """A backup, a data folder, or else the broker in `kafka`.

    `kafka` has only the settings that were given for this end.
    """

    kafka: dict[str, Any]
    folder: Path | None = None
    backup: Path | None = None

    def __str__(self) -> str:
        return str(self.backup or self.folder or self.kafka["broker"])

    def settings(self, **known: Any) -> KafkaSettings:
        # Not validated again, which would add the variables that are meant for the other end.
        return KafkaSettings.model_construct(**known | self.kafka)


def source_of(raw: RawSettings, backup: Path | None) -> MoveEnd:
    if backup:
        for name in raw.flags.keys() & {"data_dir", "broker", "topic_prefix"}:
            flag = loader.flag(name)
            raise UsageError(
                f"--from-backup is the source, so {flag} has no use. Is --to{flag[1:]} meant?"
            )
        return MoveEnd({}, backup=backup)

    settings = raw.settings()
    folder = settings.data_dir.resolve()
    embedded = (folder / "kafka" / "data" / "meta.properties").is_file()
    by_flag = embedded and "data_dir" in raw.flags and "broker" not in raw.flags
    if settings.broker and not by_flag:
        return MoveEnd(_given(settings, KafkaSettings.model_fields.keys() - {*OF_NEW_TOPICS}))
    if not embedded:
        raise UsageError(
            f"{folder} holds no embedded Kafka: name the source with --data-dir, --broker or "
            "--from-backup."
        )
    return MoveEnd(_given(settings, {"topic_prefix"}), folder=folder)


def target_of(
    raw: RawSettings, source: MoveEnd, flags: Layer, backup: Path | None, config: Path | None
) -> MoveEnd:
    """`flags` are the `--to-` options, under the names of the settings that they stand for."""
    places = [given.place for name, given in flags.items() if name != "topic_prefix"]
    places += ["--to-backup"] * bool(backup)
    if len(places) > 1:
        raise UsageError(f"{places[0]} and {places[1]} are two targets: give only one.")

    shared = raw.layer()
    of_topics = {name: shared[name] for name in OF_NEW_TOPICS if name in shared}
    if config:
        layer = of_topics | loader.from_file(config) | _only(raw.flags, OF_NEW_TOPICS) | flags
    else:
        login = shared.keys() - {"broker", "broker_port", "topic_prefix", "data_dir"}
        layer = _only(shared, login & KafkaSettings.model_fields.keys()) | flags
    if "broker" in flags:
        layer.pop("broker_port", None)
    settings = loader.validated(layer, Settings)
    kafka = _given(settings, layer.keys() & KafkaSettings.model_fields.keys())
    no_login = {name: kafka[name] for name in (*OF_NEW_TOPICS, "topic_prefix") if name in kafka}

    if backup:
        return MoveEnd(no_login, backup=backup.absolute())
    if "data_dir" in flags or ("data_dir" in layer and "broker" not in layer):
        return MoveEnd(no_login, folder=settings.data_dir.resolve())
    if "broker" in layer:
        return MoveEnd(kafka)
    if "topic_prefix" in layer and not source.backup:
        return MoveEnd(source.kafka | no_login, folder=source.folder)
    raise UsageError(
        "Name the target with --to-data-dir, --to-broker or --to-backup"
        + ("." if source.backup else ", or give --to-topic-prefix to stay on the same broker.")
    )


def to_flags(**values: object) -> Layer:
    return {
        name: Given(str(value), f"--to{loader.flag(name)[1:]}")
        for name, value in values.items()
        if value is not None
    }


def _only(layer: Layer, names: Collection[str]) -> Layer:
    return {name: given for name, given in layer.items() if name in names}


def _given(settings: Settings, names: Collection[str]) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settings.model_fields_set & set(names)}


@contextmanager
def embedded_broker(
    folder: Path, running: str, downloading: Callable[[str, int, int], None]
) -> Iterator[str]:
    """Keep `run` out of a data folder, and give the address of its broker.

    `running` is the refusal if an instance has the folder.
    """
    if instance_file.read(folder):
        raise UsageError(running)
    try:
        with instance_file.locked(folder, instance_file.LOCK):
            broker = Broker(folder / "kafka", properties=_UNTOUCHED)
            try:
                broker.start(downloading)
                yield broker.bootstrap
            finally:
                broker.stop()
    except BrokerError as error:
        raise CommandError(str(error)) from None
