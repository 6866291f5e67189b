"""Rules for the environments of tests/support/envs/basic.py."""

import numpy as np

seen = []


def right(observation, mask, generator):
    return 1


def stay(observation, mask, generator):
    return 0


def follow_cue(observation, mask, generator):
    return int(observation[0] > 0)


def hit_target(observation, mask, generator):
    return [14 + 2 * observation[0]]


def spy(observation, mask, generator):
    seen.append((observation, mask, generator.random()))
    return 0


def broken(observation, mask, generator):
    return observation[5]


def too_far(observation, mask, generator):
    return 7


def no_arguments():
    return 0


class Remember:
    """For Recall, whose cue shows only at first."""

    def reset(self):
        self.cue = 0

    def __call__(self, observation, mask, generator):
        self.cue = self.cue or observation["seen"][0]
        return {"answer": self.cue, "force": np.float32([0.5])}
