"""The settings that others stand for: `--app` above all."""

from collections.abc import Iterable

from streams.cli.settings.loader import Given, Layer, validated
from streams.scope import BackfillMethod, Discovery, matches
from streams.settings import Settings

BLUESKY_JETSTREAMS = (
    "https://jetstream.us-east.bsky.network",
    "https://jetstream.us-west.bsky.network",
)


def settings_of(layer: Layer) -> Settings:
    """Settings of what was given, and of what that implies for the settings that were not."""
    given = validated(layer, Settings)
    implied: dict[str, object] = {}
    if given.directory:
        implied["discovery"] = Discovery.DIRECTORY
    if given.app:
        implied |= {
            "signal": given.app,
            "discovery": Discovery.DIRECTORY,
            "backfill": BackfillMethod.AUTO,
            "single_process": not given.workers,
            "jetstream": () if "relay" in layer else BLUESKY_JETSTREAMS,
        }
        layer = layer | {"collection": Given([*given.app, *given.collection], "--collection")}
    return validated({name: Given(v, "--app") for name, v in implied.items()} | layer, Settings)


def with_collections(settings: Settings, known: Iterable[str]) -> Settings:
    """Name the `known` collections that fit `--app`'s prefix, so that a directory can be asked."""
    fitting = (name for name in known if matches(settings.app, name))
    named = tuple(dict.fromkeys((*settings.collection, *fitting)))
    return settings.model_copy(update={"collection": named})
