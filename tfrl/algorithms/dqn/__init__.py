"""Deep Q-learning, and its network."""
