"""Fetches and runs the Apache Kafka that Standpipe uses when no broker is named."""
