"""Whether any cost grows faster than the work: `python -m benchmarks.scale NAME`."""
