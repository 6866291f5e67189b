"""A run's settings, and the files in its folder."""
