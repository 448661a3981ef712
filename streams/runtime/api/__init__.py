"""What a role is written against: handlers, steps, rows, queues and timers. It does no I/O."""
