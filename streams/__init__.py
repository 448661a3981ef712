"""Standpipe: a verified, ordered, replayable copy of AT Protocol records in Kafka."""

__version__ = "0.1.0"
