"""How processes find, query and steer the workers of a deployment."""
