"""Runs any environment: opens it, checks it, steps it, and gathers its experience."""
