"""Training threads, testers, checkpoints and the run's folder."""
