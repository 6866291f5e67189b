"""Pendulum without its angular velocity, which an agent must work out from what it remembers.

tfrl train --env_type=examples/hidden_pendulum.py:make --algorithm=sac --network_has_internal_state
"""

import gymnasium as gym


def make(render_mode=None):
    env = gym.make("Pendulum-v1", render_mode=render_mode)
    space = gym.spaces.Box(-1, 1, (2,))
    return gym.wrappers.TransformObservation(env, lambda seen: seen[:2], space)
