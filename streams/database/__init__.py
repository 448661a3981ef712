"""A SQL copy of the `events` topic, in SQLite or PostgreSQL: its schema, writer and queries."""
