"""Turns --env_type and its settings into a Gymnasium environment."""
