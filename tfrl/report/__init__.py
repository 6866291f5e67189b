"""The pages: a run's report, comparisons of runs, and their server. No TensorFlow."""
