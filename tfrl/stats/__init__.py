"""Statistics, log writers, the episode recorder and its pictures. No TensorFlow."""
