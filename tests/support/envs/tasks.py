"""Environments that change behind their flags, or that reach outside themselves."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Wage(gym.Env):
    """Pays a wage at every step, and a bonus at the last. A file may override both."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, rates=None, wage=1.0, length=5):
        self.wage, self.bonus, self.length = wage, 0.0, length
        if rates:
            self.wage, self.bonus = map(float, Path(rates).read_text().split())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self, action):
        return self.wage + self.bonus * (self.t == self.length)

    def step(self, action):
        self.t += 1
        reward = self.pay(action)
        return self.observe(), reward, self.t == self.length, False, {}


class NoisyWage(Wage):
    def pay(self, action):
        return super().pay(action) + np.random.default_rng().normal(0, 0.1)


class Licensed(Wage):
    def __init__(self, api_key):
        super().__init__()


class Reshaped(Wage):
    def __init__(self, most=1.0, start=0, key="level"):
        super().__init__()
        self.key, self.start = key, start
        self.action_space = spaces.Box(0, most, (1,))
        self.observation_space = spaces.Dict({key: spaces.Discrete(2, start=start)})

    def observe(self):
        return {self.key: self.start}


def limited():
    return gym.wrappers.TimeLimit(Wage(length=100), 10)


class Cursor(Wage):
    """Each episode is the next day of a series, whatever its seed, and pays that day's number."""

    day = 0

    def reset(self, **arguments):
        self.day += 1
        return super().reset(**arguments)

    def pay(self, action):
        return self.day / self.length


class Shelf(Wage):
    """A data set with no split of its own."""

    def __init__(self, size=20):
        super().__init__(length=1)
        self.size = size

    def get_dataset_size(self):
        return self.size

    def reset(self, *, seed=None, options=None):
        self.wage = float(options["data_id"])
        return super().reset(seed=seed)


class SplitShelf(Shelf):
    def __init__(self, training=True):
        super().__init__(20 if training else 5)
        self.offset = 0 if training else 100

    def pay(self, action):
        return self.wage + self.offset


class SharedClock(Wage):
    """All instances advance one clock, and blur it with a generator that they also share."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    clock, noise = [0], np.random.default_rng()

    def reset(self, **arguments):
        self.clock[0] = 0
        return super().reset(**arguments)

    def observe(self):
        self.clock[0] += 1
        return np.float32([self.clock[0] + self.noise.normal()])


class SelfCentred(Wage):
    observation_space = spaces.Box(-9, 9, (1,))
    running_mean = 0.0

    def observe(self):
        value = self.np_random.random()
        self.running_mean += 0.1 * (value - self.running_mean)
        return np.float32([value - self.running_mean])


class JobFile(Wage):
    """Hands each step to a slow solver through a file, and pays 1 if its own job comes back."""

    def __init__(self, path, is_shared=True):
        super().__init__()
        self.path = Path(path if is_shared else f"{path}-{os.getpid()}-{id(self)}")

    def pay(self, action):
        self.path.write_text(job := str(self.np_random.random()))
        time.sleep(0.002)
        return float(self.path.read_text() == job)


class EntersFolder(Wage):
    """Enters its simulator's folder by a relative path, and reads its wage there at every step."""

    def __init__(self):
        super().__init__()
        os.chdir("simulator")

    def pay(self, action):
        return float(Path("wage").read_text())
