"""What a command checks and finds out before TensorFlow loads."""
