"""The role that follows relays and PDSes, and writes their frames to Kafka."""
