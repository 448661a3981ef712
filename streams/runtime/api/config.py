"""The configuration as each partition of each role holds it."""

from streams.runtime.api.dead_letters import BadMessage
from streams.runtime.api.step import MAX_MESSAGE, Step, Table
from streams.scope import Config

_KEY = b"config/"


def stored_config(table: Table) -> Config:
    """The configuration in force; version 0 until the first arrives."""
    value = table.get(_KEY)
    return Config() if value is None else Config.model_validate_json(value)


def config_of(step: Step) -> Config:
    """`stored_config`, parsed once for all steps."""
    config: Config | None = step.memo.get("config")
    if config is None:
        config = step.memo["config"] = stored_config(step)
    return config


def adopt_config(step: Step, config: Config) -> Config | None:
    """Keep `config` and return the one it replaces, or return None if it is not newer."""
    old = config_of(step)
    if config.version <= old.version:
        return None
    value = config.model_dump_json().encode()
    if len(_KEY) + len(value) > MAX_MESSAGE:
        raise BadMessage(f"a configuration of {len(value)} bytes is too large to store")
    step.put(_KEY, value)
    step.memo["config"] = config
    return old
