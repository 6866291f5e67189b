"""PettingZoo environments, as one stream of turns that the usual back ends can step."""
