"""Why the database cannot be used. Each message is a sentence for the user, with no password."""

from streams.runtime.errors import ConfigurationError


class DatabaseFailure(ConfigurationError):
    """Whatever the driver raised, or a reason of our own not to go on."""


class DatabaseAway(DatabaseFailure):
    """The server does not answer or lets nobody in, or the file cannot be opened."""


class DatabaseLocked(DatabaseFailure):
    """Another connection holds a lock for longer than we wait."""


class DatabaseRefused(DatabaseFailure):
    """It is not ours to use: another deployment's or program's, or of a later format."""


class DatabaseEmpty(DatabaseFailure):
    """The writer has yet to make its tables."""


class DatabaseSlow(DatabaseFailure):
    """A reader's statement took longer than it was allowed."""


class DatabaseConflict(DatabaseFailure):
    """The transaction lost to another writer's, and may be tried again at once."""
