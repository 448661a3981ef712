"""The role that resolves DIDs and verifies handles."""
