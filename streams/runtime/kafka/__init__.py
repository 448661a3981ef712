"""Kafka's clients and topics: fetching, transactional producing, and provisioning."""
