"""The rows and messages of `hosts`: each host's queue, its throttle and its refusals."""
