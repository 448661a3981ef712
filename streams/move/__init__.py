"""Copying a stopped deployment to other topics, other partition counts, or a backup file."""
