"""Rules for the environments of tests/support/envs/games.py."""


def first_option(observation, mask, generator):
    return 0


def pick(observation, mask, generator):
    assert mask.tolist() == [True, True, False]
    return observation


def turn(observation, mask, generator):
    assert mask is None
    return [observation[0] - 100]


class Remember:
    """For Recall, where each agent's cue shows only at its first turn."""

    def reset(self):
        self.cue = None

    def __call__(self, observation, mask, generator):
        self.cue = observation if self.cue is None else self.cue
        return self.cue


ONE_MEMORY = Remember()
UNEQUAL = {"*": turn, "picker": pick}
INCOMPLETE = {"pick*": pick}
