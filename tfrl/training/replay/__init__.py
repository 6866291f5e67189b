"""When and how a learner draws from the replay store."""
