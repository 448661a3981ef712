"""One partition at work: its input, its executor, its table, and the checkpoint that commits."""
