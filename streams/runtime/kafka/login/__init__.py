"""Logging in to a broker: TLS, SASL, OAuth tokens, and sessions that expire."""
