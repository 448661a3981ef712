"""What the gateway keeps track of over time: rates, problems and consumer groups."""
