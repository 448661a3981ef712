"""What every route shares: routing, authentication, errors, schemas and OpenAPI."""
