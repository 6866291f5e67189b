"""The `Algorithm`, `LossTerm` and `Feature` interfaces, and the built-in algorithms."""
