"""The input, the encoder and the head for sets and graphs. docs/sets.md describes them."""
