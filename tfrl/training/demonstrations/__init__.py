"""Reads demonstrations from rules, Minari datasets and CSV files, and starts a run from them."""
