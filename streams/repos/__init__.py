"""The `repos` role: keeps each repository's sync state and writes `events`."""
