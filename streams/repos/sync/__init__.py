"""Keeps the copy in step: verifies signed frames, applies them and writes the `events` topic."""
