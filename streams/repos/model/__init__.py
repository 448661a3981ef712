"""A repo's row, part by part, and its state machine: `states.py` is where a repo changes state."""
