"""Captures what an environment shows, for GIFs and heatmaps."""
