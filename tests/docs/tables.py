"""The tables that come from the code. `python -m tests.docs.tables` rewrites them."""

import re

from streams import metrics
from streams.cli.settings import options, tap_compat
from streams.cli.settings.loader import flag
from streams.settings import Settings
from tests.docs.pages import DOCS, page

_METRICS_HEAD = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"


def _code(text):
    return "`" + text.replace("|", "\\|") + "`" if text else ""


def _table(title, headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _setting_row(name):
    meaning = Settings.model_fields[name].description.replace(".*", "`.*`")
    return _code(options.usage(name)), _code(options.default_text(name)), meaning


def _settings_tables():
    parts = [
        _table(title, ["Option", "Default", "Meaning"], map(_setting_row, names))
        for title, names in options.GROUPS.items()
    ]
    taken = [
        (_code(tap_compat.FLAGS.get(name, flag(name))), _code(variable), _code(flag(name)))
        for variable, name in tap_compat.VARIABLES.items()
    ]
    ignored = [(_code(each.flag), _code(each.variable), each.why) for each in tap_compat.IGNORED]
    parts.append(_table("Tap's settings that work", ["Flag", "Variable", "Same as"], taken))
    parts.append(_table("Tap's settings that are ignored", ["Flag", "Variable", "Why"], ignored))
    return "\n".join(parts)


def _with_settings(text):
    first = f"## {next(iter(options.GROUPS))}\n"
    return text.partition(first)[0] + _settings_tables()


def _with_metrics(text):
    rows = "".join(
        f"| `{each.name}` | {each.kind} | {', '.join(each.labels)} | {each.help} |\n"
        for each in metrics.ALL
    )
    before, head, rest = text.partition(_METRICS_HEAD)
    assert head, "the page has no table of metrics"
    return before + head + rows + re.sub(r"\A(\|.*\n)*", "", rest)


REWRITES = {"settings.md": _with_settings, "monitoring.md": _with_metrics}

if __name__ == "__main__":
    for name, rewrite in REWRITES.items():
        (DOCS / name).write_text(rewrite(page(name)))
