"""An ensemble with a policy for each action repeat, of which one acts at a time."""
