"""Runs an object in another process."""
