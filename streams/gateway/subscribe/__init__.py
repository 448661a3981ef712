"""`/subscribe`: the `events` topic in Jetstream's protocol, for any number of clients."""
