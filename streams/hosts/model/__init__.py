"""What `hosts` knows: each host's queue, throttle and refusals, and the ways to ask it."""
