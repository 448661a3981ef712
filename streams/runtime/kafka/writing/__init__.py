"""Writing to Kafka: record batches, producers, and whose transaction they go in."""
