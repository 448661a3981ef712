"""Resolving DIDs to documents, within the PLC directory's throttle."""
