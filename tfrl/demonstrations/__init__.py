"""Where demonstrations come from: rules, Minari datasets and CSV files."""
