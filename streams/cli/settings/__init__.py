"""From flags, variables and a file to `Settings`, and the checks before a start."""
