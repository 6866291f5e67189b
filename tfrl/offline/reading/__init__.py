"""Turns a table or a Minari dataset into a `Log`, and finds its spaces."""
