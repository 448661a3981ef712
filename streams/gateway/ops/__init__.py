"""What operators and their tools watch: probes, metrics and the status page."""
