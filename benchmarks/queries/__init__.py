"""How fast the gateway's queries answer, at millions of records."""
