"""The data model's encodings: CBOR, CIDs, CAR files, and records as JSON."""
