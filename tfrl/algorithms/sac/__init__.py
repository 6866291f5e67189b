"""Soft actor-critic, and its networks."""
