"""Environments whose Q-values are known."""

import numpy as np
from gymnasium import spaces

from tests.support.envs.basic import Base

ONE_NUMBER = spaces.Box(-1, 1, (1,))


class Chain(Base):
    """Three steps that pay 1, 2 and 4, whatever the action. Then a true ending or a time limit."""

    observation_space = spaces.Discrete(4)
    limit = 3

    def __init__(self, terminates=True, is_continuous=False):
        self.terminates = terminates
        if is_continuous:
            self.action_space = ONE_NUMBER

    def observe(self):
        return self.t

    def act(self, action):
        return 2.0 ** (self.t - 1), self.terminates and self.t == 3


class Treadmill(Chain):
    """Pays 1 for ever in its one state, but for the time limit."""

    def observe(self):
        return 0

    def act(self, action):
        return 1.0, False


class Narrowing(Base):
    """Pays the action's number. It allows 0 and 1, then 0 and 2, and after the limit only 0."""

    observation_space, action_space, limit = spaces.Discrete(3), spaces.Discrete(3), 2

    def __init__(self, source="method", last=(1, 0, 0)):
        self.source, self.masks = source, np.array([(1, 1, 0), (1, 0, 1), last], bool)
        if source == "method":
            self.action_masks = lambda: self.masks[self.t]

    def observe(self):
        return self.t

    def info(self):
        return {"action_mask": self.masks[self.t]} if self.source == "info" else {}

    def act(self, action):
        assert self.masks[self.t - 1, action]
        return float(action), False


class Locked(Base):
    """In one state, action 1 would pay 9, but is legal only at the first of two steps."""

    action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.array([True, self.t == 0, True])

    def act(self, action):
        assert self.t == 1 or action != 1
        return (1.0, 9.0, 2.0)[action], self.t == 2


class TwoChoices(Base):
    """One step, which pays 1 for the first choice's option 2, and 2 for the second's option 0."""

    action_space = spaces.MultiDiscrete([3, 2])

    def __init__(self, active=(True, True)):
        self.active = active

    def act(self, action):
        return float(action[0] == 2) + 2.0 * (action[1] == 0), True

    def info(self):
        return {"active_actions": self.active}


class Cue(Base):
    """Shows a cue, then nothing. The third action is paid 1 for naming the cue, by its sign."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, is_continuous=False):
        if is_continuous:
            self.action_space = ONE_NUMBER

    def begin(self, options):
        self.cue = self.np_random.choice([-1, 1])

    def observe(self):
        return np.float32([self.cue * (self.t == 0), self.t / 3])

    def act(self, action):
        named = action[0] if np.ndim(action) else 2 * action - 1
        return float(named * self.cue) * (self.t == 3), self.t == 3


class Ladder(Base):
    """Only the top of twelve rungs pays. One action climbs, by turns, and the other falls down."""

    observation_space, limit = spaces.Discrete(13), 14

    def __init__(self, is_continuous=False):
        if is_continuous:
            self.action_space = ONE_NUMBER

    def begin(self, options):
        self.rung = 0

    def observe(self):
        return self.rung

    def act(self, action):
        self.rung = (self.rung + 1) * int((np.ravel(action)[0] > 0) == self.rung % 2)
        return float(self.rung == 12), self.rung == 12


class FlipBits(Base):
    """Flip one of five bits at a time, to match a goal. Random play seldom does so in time."""

    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.MultiBinary(5))
    )
    action_space = spaces.Discrete(5)

    def begin(self, options):
        self.bits, self.goal = self.np_random.integers(2, size=(2, 5), dtype=np.int8)
        self.goal[0] = 1 - self.bits[0]

    def observe(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}

    def act(self, action):
        self.bits[action] ^= 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return float(reward), reward == 0

    def info(self):
        return {"is_success": bool((self.bits == self.goal).all())}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(-1)


def narrowing_world():
    """`Narrowing` as a graph world."""
    import tensorflow as tf

    import tfrl

    class World(tfrl.GraphWorld):
        observation_space = action_space = spaces.Discrete(3)
        max_episode_steps = 2

        def reset(self, noise):
            return 0 * noise

        def step(self, state, action, noise):
            return state + 1, tf.cast(action, tf.float32), state[:, 0] < 0

        def observe(self, state):
            return tf.cast(state[:, 0], tf.int64)

        def action_masks(self, state):
            return tf.gather(Narrowing().masks, tf.cast(state[:, 0], tf.int32))

    return World()
