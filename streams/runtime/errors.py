"""Why a process or a partition cannot go on. Each message is one plain sentence for the user."""


class ConfigurationError(Exception):
    """Something that the user must put right: print the message and exit."""


class BrokerUnreachable(ConfigurationError):
    """No broker answered."""


class LoginRefused(ConfigurationError):
    """A broker answered, but turned down our login or lacks our trust."""


class TopicsUnfit(ConfigurationError):
    """The topics are missing, or cannot be made to match the settings."""


class StorageError(Exception):
    """A table on disk failed. That is never the fault of a handler or of its input."""
