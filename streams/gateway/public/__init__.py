"""The port for anyone: what is public and read-only, with CORS and a limit on the rate."""
