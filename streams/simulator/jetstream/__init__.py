"""A Jetstream: the firehose as unsigned JSON, filtered at the server."""
