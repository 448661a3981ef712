"""The benchmark of `standpipe move`."""
