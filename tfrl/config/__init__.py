"""Typed settings, their validation and presets. No TensorFlow."""
