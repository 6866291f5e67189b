"""Learning with several agents: a policy for each group of them, and self-play."""
