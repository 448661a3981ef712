"""What each role answers to queries: the shapes that it shares with the gateway."""
