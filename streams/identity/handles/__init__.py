"""Keeping the handles of tracked accounts verified."""
