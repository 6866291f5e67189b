"""The built-in environments, and graph twins: TensorFlow versions of Gymnasium environments."""
