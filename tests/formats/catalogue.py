"""Finds every stored and sent format in the source, and reads and writes their samples."""

import json
import pkgutil
from base64 import b64decode, b64encode
from functools import cache
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

import streams
from streams.runtime.api.queues import Queue
from streams.runtime.api.rows import Keyspace
from streams.runtime.api.timers import Timer

ROLES = ("firehose", "hosts", "identity", "repos")
HERE = Path(__file__).parent
VERSIONS = sorted(HERE.glob("v[0-9]*"))


@cache
def _declared(package):
    found = pkgutil.walk_packages(import_module(package).__path__, package + ".")
    modules = [import_module(each.name) for each in found if not each.name.endswith("__main__")]
    return [value for module in modules for value in vars(module).values()]


def families(role):
    """A role's families of rows, by prefix."""
    values = _declared(f"streams.{role}")
    inner = [part for queue in values if isinstance(queue, Queue) for part in vars(queue).values()]
    return {each.prefix: each for each in [*values, *inner] if isinstance(each, Keyspace)}


def timers(role):
    return {each.kind for each in _declared(f"streams.{role}") if isinstance(each, Timer)}


def models():
    """Every model that carries a format version, by name."""
    return {
        name_of(each): each
        for each in _declared(streams.__name__)
        if isinstance(each, type) and issubclass(each, BaseModel) and "v" in each.model_fields
    }


def name_of(model):
    return f"{model.__module__}.{model.__name__}"


def _shown(value):
    """Bytes as text where they are text, so that a sample can be read and compared."""
    if value is None:
        return None
    text = value.decode(errors="replace")
    return text if text.encode() == value and "\0" not in text else [b64encode(value).decode()]


def _raw(shown):
    if shown is None:
        return None
    return shown.encode() if isinstance(shown, str) else b64decode(shown[0])


def write(path, records):
    """Write (topic, key, value, headers) records, one to a line."""
    lines = (
        json.dumps(
            [topic, _shown(key), _shown(value), {n: _shown(v) for n, v in dict(more).items()}]
        )
        for topic, key, value, more in records
    )
    path.write_text("".join(line + "\n" for line in lines))


def read(path):
    return [
        (topic, _raw(key), _raw(value), [(name, _raw(text)) for name, text in headers.items()])
        for topic, key, value, headers in map(json.loads, path.read_text().splitlines())
    ]
