"""Handlers for a job's arrival and its result, and the bans and refusals that follow."""
