"""The rows of `hosts`: each host's queue of requests, and its throttle and refusals."""
