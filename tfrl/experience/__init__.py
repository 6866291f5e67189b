"""Experience batches, their accumulation, and the replay store. No TensorFlow."""
