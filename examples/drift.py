"""A graph world: steer a drifting point to the origin.

tfrl train --env_type=examples/drift.py:Drift --max_timestep=100000
"""

import gymnasium as gym
import tensorflow as tf

import tfrl


class Drift(tfrl.GraphWorld):
    observation_space = gym.spaces.Box(-2, 2, (2,))
    action_space = gym.spaces.Box(-0.1, 0.1, (2,))
    noise_size = 2
    max_episode_steps = 50

    def reset(self, noise):
        return 2 * noise - 1

    def step(self, state, action, noise):
        state = tf.clip_by_value(state + action + 0.04 * (noise - 0.5), -2, 2)
        distance = tf.norm(state, axis=1)
        return state, -distance, distance < 0.1

    def observe(self, state):
        return state

    def get_statistics(self, state):
        return {"success": tf.norm(state, axis=1) < 0.1}
