"""Following one Jetstream at a time, in place of the firehose."""
