"""Notices when an environment changes its action space, which the policy cannot follow."""

from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.opening.raw_reward import wrappers_of
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.nesting import leaves

_FIELDS = ("n", "nvec", "start", "low", "high")
CHANGED_SPACE = (
    "The action space has changed, and a policy has only one. Declare the largest space. Then "
    "forbid discrete options with {masks}, and scale continuous actions inside step()."
)


class ActionSpaceWatch:
    """Compares an environment's action space with the one that the policy was built for."""

    def __init__(self, env: gym.Env, spec: EnvironmentSpec) -> None:
        expected, self._refuse = spec.actions.space, spec.config.refuse
        overriding = (each for each in wrappers_of(env) if each._action_space is not None)
        self.owner = next(overriding, env.unwrapped)
        """The layer that defines the space. Asking it spares a lookup through each wrapper."""
        self.seen = self.owner.action_space
        """While the owner has this very object, only a change in place is left to `check` for."""
        self._expected, self._outline = expected, outline(expected)

    def check(self) -> None:
        self.seen = self.owner.action_space
        if outline(self.seen) != self._outline:
            self._refuse(
                CHANGED_SPACE.format(masks="an action_masks() method"),
                f" It was {self._expected!s:.80}, and is now {self.seen!s:.80}.",
            )


def outline(space: gym.Space) -> list[Any]:
    """What a policy depends on in a space. It is quicker to compare than the space itself."""
    if type(space) is gym.spaces.Discrete:
        return [space.n, space.start]
    return [
        (path, leaf.shape, [np.asarray(own[k]).tolist() for k in _FIELDS if k in own])
        for path, leaf in leaves(space)
        for own in (vars(leaf),)
    ]
