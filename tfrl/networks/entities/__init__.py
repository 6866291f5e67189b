"""The input, the encoder and the head for sets and graphs. See docs/features/sets.md."""
