"""Auxiliary tasks: losses on replayed steps that train the agent's own features."""
