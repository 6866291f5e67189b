"""TD3 and DDPG, and their networks."""
