"""Worker processes, which step environments with the NumPy policy and never import TensorFlow."""
