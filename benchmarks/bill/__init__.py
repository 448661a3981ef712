"""What one small app costs on a busy network."""
