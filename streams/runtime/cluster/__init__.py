"""How processes find, query and control the workers of a deployment."""
