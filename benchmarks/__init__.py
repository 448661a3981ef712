"""Measurements of speed, CPU and memory. docs/performance.md has the results."""
