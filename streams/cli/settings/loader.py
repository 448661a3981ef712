"""Where settings come from: flags, then variables, then a YAML file, then the defaults."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from streams.cli.errors import UsageError
from streams.cli.settings import tap_compat
from streams.settings import FORMER_NAMES, Settings

VARIABLE_PREFIX = "STANDPIPE_"
MAX_FILE_BYTES = 16 * 1024 * 1024

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h|d)"


class TailSettings(Settings):
    """With `tail`'s own option, so that one file can serve every command."""

    from_start: bool = Field(False, description="Begin with the oldest event, not the next one.")


S = TypeVar("S", bound=Settings)
NAMES = tuple(TailSettings.model_fields)


class Given(NamedTuple):
    """A value as it was written, and where, in words that fit an error message."""

    value: Any
    place: str


Layer = dict[str, Given]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return VARIABLE_PREFIX + name.upper()


def seconds(text: str) -> float | None:
    """Read a span with units, such as `90s` or `1h30m`; None if it is not one."""
    if not re.fullmatch(f"(?:{_SPAN})+", text.strip()):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, text))


def from_environment(environment: Mapping[str, str]) -> Layer:
    """Our variables over Tap's. An empty one counts as unset."""
    former = {variable(old): name for old, name in FORMER_NAMES.items()}
    names = tap_compat.VARIABLES | former | {variable(name): name for name in NAMES}
    return {
        name: Given(environment[key], key)
        for key, name in names.items()
        if environment.get(key, "").strip()
    }


def misspelt(environment: Iterable[str]) -> list[str]:
    """A sentence for each variable that is nearly one of ours.

    Others are let be: Kubernetes sets such variables for any Service whose name fits.
    """
    known = [*map(str.upper, (*NAMES, *FORMER_NAMES)), "CONFIG", "URL", "WAIT"]
    names = (key.removeprefix(VARIABLE_PREFIX) for key in environment if VARIABLE_PREFIX in key)
    return [
        f"{variable(name)} is ignored: did you mean {variable(close[0])}?"
        for name in names
        if name not in known and (close := difflib.get_close_matches(name, known, 1, 0.85))
    ]


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that a password of 0123 or `no` stays what it is."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [each for each in resolvers if each[0].endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = {  # noqa: RUF012
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.endswith((":null", ":str", ":seq", ":map"))
    }


def from_file(path: Path) -> Layer:
    """Read a YAML mapping whose keys are option names, with hyphens or underscores."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than 16 MiB: put long lists in a --dids-file.")
        return _entries(_TextLoader(content), path)
    except OSError as error:
        raise UsageError(f"Cannot read the settings in {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = error.problem
        # Text that is pasted from a web page can have one, and no editor shows it.
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            place = len(content[: at + 1].splitlines())
            problem = f"{problem}, and line {place} has a no-break space"
        raise UsageError(f"Line {line} of {path} is not valid YAML: {problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not YAML text: save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply: a setting is a value or a list.") from None


def _entries(loader: _TextLoader, path: Path) -> Layer:
    root = loader.get_single_node()
    if root is None or root.tag.endswith(":null"):
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} must hold lines of `name: value`, such as `full-network: true`.")
    layer: Layer = {}
    for key, node in root.value:
        written = key.value[:80] if isinstance(key, yaml.ScalarNode) else "?"
        name = written.replace("-", "_")
        name = FORMER_NAMES.get(name, name)
        place = f"`{written}` on line {key.start_mark.line + 1} of {path}"
        if name not in NAMES:
            close = difflib.get_close_matches(name.lower(), NAMES, 1)
            hint = f"did you mean `{flag(close[0])[2:]}`?" if close else "see `run --help-all`."
            raise UsageError(f"{place} is not a setting: {hint}")
        if name in layer:
            raise UsageError(f"{place} is given twice: keep one, with a list for several values.")
        layer[name] = Given(loader.construct_object(node, deep=True), place)
    return {name: given for name, given in layer.items() if given.value is not None}


def validated(layer: Layer, model: type[S]) -> S:
    """Make settings of `layer`, or refuse its first wrong value."""
    values = {
        name: _plain(given.value, model.model_fields[name].annotation)
        for name, given in layer.items()
        if name in model.model_fields
    }
    try:
        return model(**values)
    except ValidationError as error:
        raise UsageError(_sentence(error.errors()[0], layer)) from None


def _plain(value: Any, annotation: Any) -> Any:
    if isinstance(value, str) and annotation is float:
        return value if (span := seconds(value)) is None else span
    if isinstance(value, str) and annotation in (Path, Path | None):
        return Path(value.strip()).expanduser() if value.startswith("~/") else value
    return value


def _sentence(error: ErrorDetails, layer: Layer) -> str:
    problem = error["msg"].removeprefix("Value error, ").rstrip(".")
    if not error["loc"]:
        return f"{problem}."
    name = str(error["loc"][0])
    if error["type"] == "string_pattern_mismatch":
        problem = f"it must match {error['ctx']['pattern']}"
    elif error["type"] != "value_error":
        problem = re.sub("^Input should", "it should", problem)
        problem = problem.split(", unable to")[0]
        if isinstance(error["input"], str):
            problem += f", not {error['input'][:80]!r}"
    place = layer[name].place if name in layer else variable(name)
    return f"{place} is wrong: {problem}."
