"""A role's consumer group, kept by Faust: membership, and who is assigned each partition."""
