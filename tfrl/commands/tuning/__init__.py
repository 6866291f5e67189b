"""`tfrl tune`: searches for the settings that learn a task best, with Optuna."""
