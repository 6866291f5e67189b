"""Ways to step several environments as one vector."""
