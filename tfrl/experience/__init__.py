"""Experience batches and their accumulation. No TensorFlow."""
