"""How a command finds an instance, talks to its gateway or its broker, and sets it up in Kafka."""
