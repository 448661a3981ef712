"""From an export or ranges to pages on `snapshots`: requests, the spool and the verifiers."""
