"""Why a move cannot be made."""

from streams.runtime.errors import ConfigurationError


class MoveRefused(ConfigurationError):
    """Something about the source or the target must be put right first."""


class MoveFailed(Exception):
    """The move was begun and could not be finished. The message is one sentence for the user."""
