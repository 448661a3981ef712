"""Several processes' metrics as one page, for a Prometheus that scrapes only the gateway."""

import re
from collections.abc import Iterable

_SAMPLE = re.compile(r"([^\s{]+)(?:\{(.*)\})? (.*)")
_LABEL = re.compile(r'(\w+)="(?:[^"\\]|\\.)*"')


def merge(pages: Iterable[tuple[str, str, str]]) -> str:
    """Join (role, worker, text) pages, keeping each metric's samples together as the format asks.

    Every sample gets a `worker` label, and a `role` label unless it has one.
    """
    heads: dict[str, dict[str, str]] = {}
    samples: dict[str, list[str]] = {}
    for role, worker, text in pages:
        family = ""
        for line in text.split("\n"):
            if line.startswith(("# HELP ", "# TYPE ")):
                _, kind, family, *_ = line.split(" ", 3)
                heads.setdefault(family, {}).setdefault(kind, line)
            elif not line.startswith("#") and (sample := _SAMPLE.fullmatch(line)):
                name, own, value = sample.groups("")
                labels = [own] if own else []
                if "role" not in _LABEL.findall(own):
                    labels.append(f'role="{role}"')
                labels.append(f'worker="{_escaped(worker)}"')
                samples.setdefault(family, []).append(f"{name}{{{','.join(labels)}}} {value}")
    return "".join(
        f"{line}\n"
        for family, lines in samples.items()
        for line in (*heads.get(family, {}).values(), *lines)
    )


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
