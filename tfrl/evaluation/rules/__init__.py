"""Rules: the policies that a user already has, such as a hand-written function or another run."""
