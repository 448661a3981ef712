"""Talking to hosts that cannot be trusted: the guarded client and the rules of politeness."""
