"""The commands that run something or talk straight to Kafka, one file each."""
