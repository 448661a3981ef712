"""The pages on settings and commands say what the code does.

`python -m tests.docs.test_settings` rewrites the tables of docs/settings.md.
"""

from streams.cli import main
from streams.cli.settings import options, tap_compat
from streams.cli.settings.loader import flag
from streams.settings import Settings
from tests.support.shared import ROOT

SETTINGS_PAGE = ROOT / "docs" / "settings.md"
FIRST_TABLE = f"## {next(iter(options.GROUPS))}\n"


def code(text):
    return "`" + text.replace("|", "\\|") + "`" if text else ""


def table(title, headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def setting_row(name):
    meaning = Settings.model_fields[name].description.replace(".*", "`.*`")
    return code(options.usage(name)), code(options.default_text(name)), meaning


def tables():
    parts = [
        table(title, ["Option", "Default", "Meaning"], map(setting_row, names))
        for title, names in options.GROUPS.items()
    ]
    taken = [
        (code(tap_compat.FLAGS.get(name, flag(name))), code(variable), code(flag(name)))
        for variable, name in tap_compat.VARIABLES.items()
    ]
    ignored = [(code(each.flag), code(each.variable), each.why) for each in tap_compat.IGNORED]
    parts.append(table("Tap's settings that work", ["Flag", "Variable", "Same as"], taken))
    parts.append(table("Tap's settings that are ignored", ["Flag", "Variable", "Why"], ignored))
    return "\n".join(parts)


def page():
    return SETTINGS_PAGE.read_text().partition(FIRST_TABLE)[0] + tables()


def test_the_tables_of_settings_match_the_code():
    assert SETTINGS_PAGE.read_text() == page(), "run `python -m tests.docs.test_settings`"


def test_every_setting_is_in_a_group():
    grouped = [name for names in options.GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(Settings.model_fields)


def test_every_command_is_described():
    text = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in main.COMMANDS if f"`{name}" not in text] == []


if __name__ == "__main__":
    SETTINGS_PAGE.write_text(page())
