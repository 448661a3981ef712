"""The unit of work on one repo: whether it is tracked, what is asked for it, and what fails."""
