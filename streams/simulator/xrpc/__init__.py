"""What a healthy relay, PDS and PLC directory answer."""
