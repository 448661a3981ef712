"""What the clients of `/subscribe` cost."""
