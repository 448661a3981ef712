"""The `standpipe` command."""
