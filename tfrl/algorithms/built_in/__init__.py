"""The built-in algorithms. They use only `toolkit` and each other, as your own file can."""
