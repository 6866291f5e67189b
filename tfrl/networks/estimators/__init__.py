"""The networks that an algorithm declares for itself, and how they are built and run."""
