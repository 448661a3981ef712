"""The simulator's own CBOR, CAR, keys, tree and signed repository."""
