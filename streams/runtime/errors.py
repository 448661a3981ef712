"""Why a process cannot start. Each message is one plain sentence for the user."""


class Unusable(Exception):
    """Something that the user must put right: print the message and exit."""


class BrokerUnreachable(Unusable):
    """No broker answered."""


class LoginRefused(Unusable):
    """A broker answered, but turned down our login or lacks our trust."""


class TopicsUnfit(Unusable):
    """The topics are missing, or cannot be made to match the settings."""
