"""Prints, as JSON, what the importable `streams` offers to programs. It runs on any release."""

import inspect
import json
from importlib import import_module

import click

from streams import metrics
from streams.cli.main import standpipe
from streams.settings import Settings

PUBLIC = {
    "streams.client": None,  # its `__all__`
    "streams.simulator.fold": ["Fold"],
    "streams.simulator.server": ["Simulator"],
    "streams.simulator.network": ["Network"],
    "streams.simulator.chaos": ["Chaos"],
    "streams.broker.pin": [],
    "streams.runtime.clients": [],
}


def options(command, path):
    context = click.Context(command)
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"{path} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield f"{path} {name}"
            yield from options(command.get_command(context, name), f"{path} {name}")


def arguments(name, function):
    """Each argument, its place if it can be given by place, and its default if that is plain."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        by_place = each.kind is not each.KEYWORD_ONLY and each.kind is not each.VAR_KEYWORD
        plain = isinstance(each.default, str | int | float | None)
        yield f"{name}({each.name} at {place})" if by_place else f"{name}({each.name})"
        if plain:
            yield f"{name}({each.name}={each.default!r})"


def python_names():
    for module_name, names in PUBLIC.items():
        module = import_module(module_name)
        yield module_name
        for name in module.__all__ if names is None else names:
            whole, value = f"{module_name}.{name}", getattr(module, name)
            yield whole
            if inspect.isfunction(value):
                yield from arguments(whole, value)
            elif inspect.isclass(value):
                for member, inner in inspect.getmembers(value):
                    if inspect.isfunction(inner) and (member[0] != "_" or member == "__init__"):
                        yield from arguments(f"{whole}.{member}", inner)
                    elif member[0] != "_":
                        yield f"{whole}.{member}"


if __name__ == "__main__":
    offered = {
        "commands": list(options(standpipe, "standpipe")),
        "metrics": [f"{each.name} {each.kind} {each.labels}" for each in metrics.ALL],
        "python": list(python_names()),
        "defaults": Settings().model_dump(mode="json"),
    }
    print(json.dumps(offered))
