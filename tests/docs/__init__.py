"""The README and the manual say what the code does."""
