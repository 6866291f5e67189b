"""The command line. TensorFlow loads only once work starts."""
