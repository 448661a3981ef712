"""Which instance a command is meant for."""

import time
from typing import NamedTuple

from streams.cli.connect import instance_file
from streams.cli.connect.instance_file import InstanceFile
from streams.cli.errors import CommandError, UsageError
from streams.cli.settings import loader
from streams.cli.settings.loader import Given, TailSettings
from streams.cli.settings.options import RawSettings
from streams.cli.settings.preflight import url_of

# Seconds to look for an instance that was started a moment ago, as in `run & tail`.
START_TIMEOUT = 2.0


class Target(NamedTuple):
    settings: TailSettings  # the user's, over those of the instance
    instance: InstanceFile | None  # none if the user gave an address where no local instance is


def find(raw: RawSettings, *, needs_broker: bool = False, url: str | None = None) -> Target:
    """The running instance that fits every given setting that can tell instances apart."""
    layer = raw.layer()
    asked = loader.validated(layer, TailSettings)
    url = url or (url_of(asked.bind) if "bind" in layer else None)
    addressed = "broker" in layer if needs_broker else url is not None
    deadline = time.monotonic() + (START_TIMEOUT if needs_broker and not addressed else 0)
    while not (found := _fitting(asked, set(layer), url)) and time.monotonic() < deadline:
        time.sleep(0.1)
    if len(found) > 1:
        found = [
            instance for instance in found if instance.data_dir == asked.data_dir.resolve()
        ] or found
    if len(found) > 1:
        listed = "; ".join(f"{instance.data_dir} at {instance.url}" for instance in found)
        raise UsageError(
            f"Several instances are running ({listed}): choose with --data-dir or --bind."
        )
    if found:
        inherited = {
            name: Given(value, f"{instance_file.FILE_NAME} in {found[0].data_dir}")
            for name, value in found[0].settings.items()
            if name in loader.NAMES
        }
        if not needs_broker:
            inherited.pop("sasl_mechanism", None)  # the file has no password to go with it
        layer.pop("broker_port", None)
        return Target(loader.validated(inherited | layer, TailSettings), found[0])
    if not addressed and (needs_broker or "data_dir" in layer):
        where = f" in {asked.data_dir}" if "data_dir" in layer else ""
        way = "--broker" if needs_broker else "--bind"
        raise CommandError(
            f"No instance is running{where}: start one with `standpipe run`, or give {way}."
        )
    return Target(asked, None)


def _fitting(asked: TailSettings, given: set[str], url: str | None) -> list[InstanceFile]:
    here = instance_file.read(asked.data_dir)
    candidates = (
        {}
        if "data_dir" in given
        else {instance.data_dir: instance for instance in instance_file.running()}
    )
    if here:
        candidates[here.data_dir] = here
    return [
        instance
        for instance in candidates.values()
        if url in (None, instance.url)
        and all(
            getattr(asked, name) == instance.settings.get(name)
            for name in given & {"broker", "topic_prefix"}
        )
    ]
