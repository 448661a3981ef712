"""Command-line options, generated from `Settings`, and their help."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import ByteSize

from streams.cli.settings import implied, loader, tap_compat
from streams.cli.settings.loader import Given, Layer, TailSettings, flag
from streams.settings import FORMER_NAMES, Settings, SettingsGroup

log = logging.getLogger(__name__)

EVERY_SETTING = tuple(Settings.model_fields)
# What a client needs to reach a broker.
CONNECTION = (
    "broker",
    "topic_prefix",
    "broker_tls",
    "broker_ca_file",
    "broker_cert_file",
    "broker_key_file",
    "sasl_mechanism",
    "sasl_username",
    "sasl_password",
    "sasl_token_url",
    "sasl_token_file",
    "sasl_scope",
    "sasl_extension",
    "sasl_aws_region",
)
# How the settings that tell instances apart read in a command that looks for one.
INSTANCE_HELPS = {
    "data_dir": "The instance with this data folder.",
    "bind": "The instance whose gateway listens here.",
    "broker": "The instance on this broker.",
    "topic_prefix": "The instance with this prefix.",
}

GROUPS: dict[str, tuple[str, ...]] = {
    str(group.__doc__): tuple(group.model_fields)
    for group in reversed(Settings.__bases__)
    if issubclass(group, SettingsGroup)
}

_FIELDS = TailSettings.model_fields
_METAVARS = {
    "app": "PATTERN",
    "discovery": "crawl|directory",
    "backfill": "export|ranges|auto|none",
    "where": "COLLECTION=EXPR",
    "jetstream": "URL",
    "directory": "URL",
    "did": "DID",
    "exclude": "DID",
    "signal": "PATTERN",
    "collection": "PATTERN",
    "relay": "URL",
    "plc": "URL",
    "handle_resolver": "URL",
    "local_pds": "URL",
    "webhook_url": "URL",
    "sasl_mechanism": "MECHANISM",
    "sasl_token_url": "URL",
    "sasl_extension": "NAME=VALUE",
    "bind": "HOST:PORT",
    "public_bind": "HOST:PORT",
    "trusted_proxy": "CIDR",
    "worker_bind": "HOST:PORT",
    "broker": "HOST:PORT",
    "data_dir": "DIR",
    "database": "FILE|URL",
    "lexicons": "DIR",
    "workers": "ROLE=N",
    "partitions": "ROLE=N",
    "host_rate": "HOST=N",
    "topic_config": "TOPIC:NAME=VALUE",
}
_KINDS = ((ByteSize, "SIZE"), (Path, "FILE"), (int, "N"), (float, "N"))
_COMMON = ("url", "config_file", "help_all", "help")
_FEW = 8  # settings, below which the help needs no sections
_COLUMN = 26
_PRECEDENCE = (
    "A setting is also a variable (--data-dir is STANDPIPE_DATA_DIR) and a key in the --config "
    "file. A flag beats a variable, and a variable beats the file."
)


@dataclass(frozen=True)
class RawSettings:
    """The settings that the user gave, not yet checked, and what to warn about."""

    flags: Layer
    file: Path | None
    warnings: list[str]

    def layer(self) -> Layer:
        """Read the file and the variables, and lay the flags over them."""
        from_file = loader.from_file(self.file) if self.file else {}
        return from_file | loader.from_environment(os.environ) | self.flags

    def settings(self) -> Settings:
        return implied.settings_of(self.layer())

    def warn(self) -> None:
        """Log the warnings, once logging is set up."""
        for warning in self.warnings:
            log.warning("%s", warning)


def default_text(name: str) -> str:
    """A setting's default as the user would write it; empty if it is nothing, or off."""
    default = _FIELDS[name].default
    if default is None or default is False or default == {}:
        return ""
    return ",".join(default) if isinstance(default, tuple) else str(default)


def usage(name: str) -> str:
    """A setting's flag, with a word for its value."""
    if _FIELDS[name].annotation is bool:
        return flag(name)
    return f"{flag(name)} {_metavar(name)}" + ("..." if _repeats(name) else "")


def _repeats(name: str) -> bool:
    return get_origin(_FIELDS[name].annotation) in (tuple, dict)


def _metavar(name: str) -> str:
    if name in _METAVARS:
        return _METAVARS[name]
    annotation = _FIELDS[name].annotation
    kinds = [annotation, *get_args(annotation)]
    kinds += [inner for kind in kinds for inner in get_args(kind)]
    if choices := next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None):
        return "|".join(choices)
    return next((word for kind, word in _KINDS if kind in kinds), "TEXT")


class _Setting(click.Option):
    """Takes text as it is: `Settings` does all the checking, whatever the source."""

    def __init__(self, name: str) -> None:
        self.setting = name
        if _FIELDS[name].annotation is bool:
            super().__init__([f"{flag(name)}/--no-{flag(name)[2:]}", name], default=None)
        else:
            aliases = [tap_compat.FLAGS[name]] if name in tap_compat.FLAGS else []
            aliases += [flag(old) for old, new in FORMER_NAMES.items() if new == name]
            super().__init__(
                [flag(name), *aliases, name], multiple=_repeats(name), metavar=_metavar(name)
            )
        default = default_text(name)
        self.help = f"{_FIELDS[name].description}" + (f"  [{default}]" if default else "")

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        return usage(self.setting), self.help or ""


def _show_all(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        ctx.meta["all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


class Command(click.Command):
    """A command whose callback gets `raw: RawSettings` in place of one argument a setting.

    `--help` shows the `main` settings, and `--help-all` the `more` too. With `tap_flags`, it also
    takes those of Tap that do nothing here.
    """

    def __init__(
        self,
        *args: Any,
        main: Sequence[str],
        more: Iterable[str] = (),
        tap_flags: bool = False,
        helps: dict[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._main = main
        self._settings = {name: _Setting(name) for name in (*main, *more)}
        self._ignored = tap_compat.IGNORED if tap_flags else ()
        for name, text in (helps or {}).items():
            if name in self._settings:
                self._settings[name].help = text
        self.params += [
            *self._settings.values(),
            *(
                click.Option([each.flag, each.name], is_flag=not each.takes_value, hidden=True)
                for each in self._ignored
            ),
            click.Option(
                ["--config", "config_file"],
                type=click.Path(path_type=Path, readable=False),
                metavar="FILE",
                envvar="STANDPIPE_CONFIG",
                help="Read settings from this YAML file.",
            ),
        ]
        if len(self._settings) > len(main):
            self.params.append(
                click.Option(
                    ["--help-all"],
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=_show_all,
                    help="Show every option, and exit.",
                )
            )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Go programs, Tap among them, are given switches as --name=true.
        switches = {}
        for option in self._settings.values():
            if option.is_flag:
                switches[f"{option.opts[0]}=true"] = option.opts[0]
                switches[f"{option.opts[0]}=false"] = option.secondary_opts[0]
        for each in self._ignored:
            if not each.takes_value:
                switches |= {f"{each.flag}={word}": each.flag for word in ("true", "false")}
        return super().parse_args(ctx, [switches.get(arg, arg) for arg in args])

    def invoke(self, ctx: click.Context) -> Any:
        values = {name: ctx.params.pop(name) for name in self._settings}
        flags = {n: Given(v, flag(n)) for n, v in values.items() if v is not None and v != ()}
        warnings = loader.misspelt(os.environ)
        if self._ignored:
            unused = {each.name: ctx.params.pop(each.name) for each in self._ignored}
            warnings += tap_compat.ignored(unused, os.environ)
        ctx.params["raw"] = RawSettings(flags, ctx.params.pop("config_file"), warnings)
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        shown = self._settings if ctx.meta.get("all") else self._main
        others = [
            param
            for param in self.get_params(ctx)
            if isinstance(param, click.Option) and not isinstance(param, _Setting)
        ]
        own: list[click.Option] = [each for each in others if each.name not in _COMMON]
        common = [each for name in _COMMON for each in others if each.name == name]
        if len(shown) < _FEW:
            sections = {"Options": [*own, *(self._settings[name] for name in shown), *common]}
        else:
            sections = {
                title: [self._settings[name] for name in shown if name in names]
                for title, names in GROUPS.items()
            }
            own += [self._settings[name] for name in shown if name not in EVERY_SETTING]
            sections["Other options"] = [*own, *common]
        for title, options in sections.items():
            if rows := [row for option in options if (row := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl([(use.ljust(_COLUMN), text) for use, text in rows], _COLUMN)
        formatter.write_paragraph()
        formatter.write_text(_PRECEDENCE)


def command(
    name: str | None = None, *, main: Sequence[str], **details: Any
) -> Callable[[Callable[..., Any]], Command]:
    """Like `click.command`, for a `Command`."""
    return click.command(name, cls=Command, main=main, **details)


wait = click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    envvar="STANDPIPE_WAIT",
    help="Keep trying for this long while Kafka is not ready, rather than exit at once.",
)


class DurationParam(click.ParamType):
    """Seconds, or a span with units."""

    name = "span"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        seconds = loader.seconds(str(value)) or loader.seconds(f"{value}s")
        return seconds or self.fail(f"{value!r} is not a span, such as 90s, 30m or 2d.", param, ctx)
