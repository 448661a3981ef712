"""The AT Protocol without I/O: bytes go in, and verified values or `Invalid` come out."""
