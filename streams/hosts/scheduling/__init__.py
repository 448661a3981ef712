"""Which request goes next, within each host's rate limit and the worker's permits."""
