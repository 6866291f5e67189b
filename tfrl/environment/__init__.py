"""Spaces, back ends, built-in worlds and the environment manager."""
