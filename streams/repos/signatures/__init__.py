"""Checks signatures on a second core, ahead of the handlers, while frames are queued."""
