"""Compares the record index with what `events` holds, and mends it after Kafka has lost writes."""
