"""Keeping the tables equal to the topic."""
