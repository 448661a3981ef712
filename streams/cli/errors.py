"""How a command says that it cannot go on."""

import click

PREFIX = "Error: "


class CommandError(click.ClickException):
    """Ends the command with one sentence, which names the thing, the cause and the way out."""


class UsageError(CommandError):
    """A failure that trying again will not mend: a setting or an argument must change."""

    exit_code = 2
