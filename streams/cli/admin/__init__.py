"""The commands that look at or steer a running instance through its admin API."""
