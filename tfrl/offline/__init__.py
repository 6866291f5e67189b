"""Learning from a log with no environment, and estimating how well that went."""
