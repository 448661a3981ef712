"""How a command finds a running instance, and talks to its gateway or its broker."""
