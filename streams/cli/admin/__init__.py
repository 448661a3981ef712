"""The commands that inspect or control a running instance through its admin API."""
