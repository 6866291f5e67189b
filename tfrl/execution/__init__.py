"""Where workers run: on threads, in worker processes, or on a Ray cluster."""
