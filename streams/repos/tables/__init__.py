"""What a partition stores beside the repos' rows: indexes, held frames and strict hosts."""
