"""`standpipe apply`: topics and start-up settings, for workers that `run` does not start."""

import click

from streams import logs
from streams.cli.connect import kafka
from streams.cli.connect.startup import apply_all
from streams.cli.settings import accounts, options
from streams.cli.settings.options import RawSettings
from streams.settings import ScopeSettings


@options.command(
    main=(
        *ScopeSettings.model_fields,
        "relay",
        "jetstream",
        "directory",
        "broker",
        "topic_prefix",
        "partitions",
    ),
    more=options.EVERY_SETTING,
    tap_flags=True,
)
@click.option(
    "--rollback", is_flag=True, help="Keep the present scope if this one would delete records."
)
@options.wait
def apply(raw: RawSettings, rollback: bool, wait: float) -> None:
    """Make the topics, and apply the settings that differ from the previous start's.

    Workers never do either, so run this before them and again whenever the settings change. What
    was changed while running stays, unless the same setting has changed here too.
    """
    settings = raw.settings()
    logs.set_up(settings, "apply")
    raw.warn()
    kafka.need_broker(settings, "apply")
    named = accounts.named(settings.did, settings.dids_file, "--did")
    kafka.complete(apply_all(settings, named, wait, rollback=rollback))
