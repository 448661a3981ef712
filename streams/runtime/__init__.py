"""What every role runs on: the checkpoint, its table, and the Kafka plumbing around them."""
