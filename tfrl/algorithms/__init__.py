"""Returns, losses and schedules, and the agents that use them."""
