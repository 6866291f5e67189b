"""Estimates a policy's reward from a part of a log, and whether that can be trusted."""
