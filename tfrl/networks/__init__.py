"""Encoders, recurrent cores and the policy and value heads."""
