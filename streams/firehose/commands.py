"""What comes on `firehose-commands`: configurations, and whom `repos` tracks."""

from streams.firehose import follows, sources
from streams.firehose.jetstream import position
from streams.firehose.jetstream.filters import did_filter_state, wanted_collections
from streams.messages import Configure, Follow, FollowsSent, decode
from streams.runtime.api.config import adopt_config, config_of
from streams.runtime.api.step import Incoming, Step
from streams.runtime.api.sweeps import start_sweep
from streams.scope import Config, Mode, matches


def on_command(step: Step, incoming: Incoming) -> None:
    message = decode(incoming.value, Configure, Follow, FollowsSent)
    before = _server_filter(step)
    if isinstance(message, Configure):
        _on_config(step, message.config)
    elif isinstance(message, Follow):
        follows.on_follow(step, message)
    elif isinstance(message, FollowsSent):
        follows.on_follows_sent(step, message)
    if sources.follows_jetstream(step) and _server_filter(step) != before:
        position.on_new_filter(step)


def _server_filter(step: Step) -> object:
    """A value that changes whenever the filter that a Jetstream is given does."""
    config = config_of(step)
    return wanted_collections(config.scope), did_filter_state(step, config)


def _on_config(step: Step, config: Config) -> None:
    old = adopt_config(step, config)
    if old is None:
        return
    if _wants_what_was_dropped(step, old, config):
        start_sweep(step, "wider-scope")
    if old.follows_by_did and not config.follows_by_did:
        follows.forget(step, config)
    if old.jetstreams and not config.jetstreams:
        position.POSITION.delete(step, "")
    sources.reconcile(step)


def _wants_what_was_dropped(step: Step, old: Config, new: Config) -> bool:
    """Other roles may have acted on the new scope while this one still went by the old."""
    if next(sources.all_sources(step), None) is None:
        return False
    if old.follows_by_did and follows.follows_of(step).sent:
        had = old.scope.signals if old.scope.mode is Mode.SIGNAL else ()
        has = new.scope.signals if new.scope.mode is Mode.SIGNAL else ()
        if not new.follows_by_did or not all(matches(had, signal) for signal in has):
            return True
    asked = wanted_collections(old.scope) if old.jetstreams else ()
    needed = wanted_collections(new.scope) or ("*",)
    return bool(asked) and not all(matches(asked, pattern) for pattern in needed)
