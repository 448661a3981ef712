"""Reading `events` in a consumer group, for the client and the gateway alike."""
