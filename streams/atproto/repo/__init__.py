"""Verifying repositories: the Merkle search tree, signed commits and whole exports."""
