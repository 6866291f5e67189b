"""Hindsight experience replay, for environments with goals."""
