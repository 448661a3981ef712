"""One worker process: its start and stop, its partitions, and its probes and metrics."""
