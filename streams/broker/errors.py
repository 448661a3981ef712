"""The one way in which the embedded broker fails."""


class BrokerError(Exception):
    """The broker cannot be run. The message is one sentence, fit to show as it is."""
