"""Assembles a run's whole configuration from flags and presets, and checks it."""
