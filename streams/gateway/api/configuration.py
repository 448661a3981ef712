"""Reading and changing the configuration, and pausing work."""

from collections.abc import Iterable

from streams.gateway.context import Gateway
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import Activities, ConfigChange, Edit
from streams.scope import Config, Mode, Scope
from streams.where import MAX_CONDITIONS

routes = Routes("Configuration")


@routes("GET", "/admin/config")
async def get_config(gateway: Gateway) -> Config:
    """The current configuration."""
    return await gateway.control.config()


@routes("PATCH", "/admin/config")
async def change_config(gateway: Gateway, body: ConfigChange) -> Config:
    """Change the configuration.

    A change that would delete records from `events` gets a 409 unless `allow_narrowing` is set.
    """
    return await gateway.control.change(lambda current: changed(current, body))


@routes("POST", "/admin/pause")
async def pause(gateway: Gateway, body: Activities) -> Config:
    """Pause the crawl, the backfill or the firehose, until it is resumed."""
    return await gateway.control.change(
        lambda now: now.model_copy(update={"paused": now.paused.union(body.activities)})
    )


@routes("POST", "/admin/resume")
async def resume(gateway: Gateway, body: Activities) -> Config:
    """Resume what was paused."""
    return await gateway.control.change(
        lambda now: now.model_copy(update={"paused": now.paused.difference(body.activities)})
    )


def changed(current: Config, change: ConfigChange) -> Config:
    """The configuration that a request asks for. Raises `HttpError` if it may not have it."""
    before = current.scope
    signals = _edited(before.signals, change.signals)
    where = _edited(before.where, change.where)
    if len(where) > MAX_CONDITIONS:
        raise HttpError(400, f"where: there may be at most {MAX_CONDITIONS} conditions")
    scope = Scope(
        version=before.version,
        mode=change.mode or _implied_mode(before.mode, signals),
        signals=signals,
        collections=_edited(before.collections, change.collections),
        excludes=frozenset(_edited(before.excludes, change.excludes)),
        where=where,
    )
    if scope.mode is Mode.SIGNAL and not signals:
        raise HttpError(400, "signals: the mode `signal` needs at least one")
    if scope.mode is not Mode.SIGNAL and signals:
        if change.signals is not None:
            raise HttpError(400, f"signals: the mode `{scope.mode}` has no use for any")
        scope = scope.model_copy(update={"signals": ()})
    dropped = before.filter.dropped_by(scope.filter) if current.version else []
    if dropped and not change.allow_narrowing:
        names = "other collections" if dropped == ["*"] else ", ".join(dropped)
        raise HttpError(
            409,
            f"This change would delete records of {names} from the topic: "
            "to go ahead, set allow_narrowing.",
        )
    added = before.filter.narrowed_by(scope.filter) if current.version else []
    if added and not change.allow_narrowing:
        raise HttpError(
            409,
            f"This change would delete the records of {added[0].pattern} that do not meet "
            f"{added[0].expression} from the topic: to go ahead, set allow_narrowing.",
        )
    config = current.model_copy(
        update={
            "scope": scope,
            "sources": _edited(current.sources, change.sources),
            "discovery": change.discovery or current.discovery,
            "directories": _edited(current.directories, change.directories),
            "backfill": change.backfill or current.backfill,
            "jetstreams": _edited(current.jetstreams, change.jetstreams),
        }
    )
    if config.beyond_format_1 and not config.drop_unwanted:
        raise HttpError(
            409,
            f"Workers of an older release may be running, and would ignore {config.beyond_format_1}"
            ": run `standpipe apply` once they are gone, and then make this change.",
        )
    return config


def _implied_mode(mode: Mode, signals: tuple[str, ...]) -> Mode:
    """As on the command line, it is having signals that makes the mode `signal`."""
    if mode in (Mode.MANUAL, Mode.SIGNAL):
        return Mode.SIGNAL if signals else Mode.MANUAL
    return mode


def _edited(current: Iterable[str], edit: list[str] | Edit[str] | None) -> tuple[str, ...]:
    if isinstance(edit, Edit):
        gone = set(edit.remove)
        current = [item for item in (*current, *edit.add) if item not in gone]
    elif edit is not None:
        current = edit
    return tuple(dict.fromkeys(current))
