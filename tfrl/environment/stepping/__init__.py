"""Steps Python environments with a policy."""
