"""Environments that bend or break the contract, each in one way. `Guess` is the sound one."""

import os
import random
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.support.envs.basic import Base, Goals


class Guess(Base):
    """Pays for saying which half a number is in."""

    observation_space = spaces.Box(0, 1, (1,))
    limit = 6

    def __init__(self, prize=1.0, from_step=0):
        self.prize, self.from_step, self.total = prize, from_step, 0

    def draw(self):
        return self.np_random.random()

    def begin(self, options):
        self.number = self.draw()

    def observe(self):
        return np.array([self.number], np.float32)

    def act(self, action):
        self.total += 1
        is_right = (np.ravel(action)[0] > 0) == (self.number > 0.5)
        reward = self.prize * is_right * (self.total >= self.from_step)
        self.number = self.draw()
        return float(reward), False


class SteerGuess(Guess):
    action_space = spaces.Box(-1, 1, (1,))


SINGLETON = Guess()


def singleton():
    return SINGLETON


def wrapped_singleton():
    return gym.wrappers.TimeLimit(SINGLETON, 100)


class ClassState(Guess):
    position = [0]  # noqa: RUF012

    def begin(self, options):
        self.position[0], self.number = 0, self.draw()

    def observe(self):
        self.position[0] += 1
        return np.array([min(self.position[0] / 20, 1)], np.float32)


class NoisyClassState(ClassState):
    """No seed repeats it, but one entry shows the shared state."""

    observation_space = spaces.Box(0, 1, (2,))

    def observe(self):
        return np.append(super().observe(), np.float32(os.urandom(1)[0] / 256))


class FileState(Guess):
    def __init__(self, path):
        super().__init__()
        self.path = Path(path)

    def begin(self, options):
        self.path.write_text(str(self.draw()))

    @property
    def number(self):
        return float(self.path.read_text())

    @number.setter
    def number(self, value):
        self.path.write_text(str(value))


class CountsInstances(Guess):
    """Sound: what its instances share has no effect on an episode."""

    log = []  # noqa: RUF012

    def act(self, action):
        self.log.append(action)
        return super().act(action)


class Licensed(Guess):
    """Only `seats` instances may be open in a process."""

    open_now = 0

    def __init__(self, seats=1):
        super().__init__()
        if Licensed.open_now >= seats:
            raise RuntimeError("no licence left")
        Licensed.open_now += 1

    def close(self):
        Licensed.open_now -= 1


class LockFile(Guess):
    """Only one instance may be open on the machine."""

    def __init__(self, path):
        super().__init__()
        self.path = Path(path)
        self.path.touch(exist_ok=False)

    def close(self):
        self.path.unlink()


WRONG_VALUES = {
    "fraction as byte": (spaces.Box(0, 255, (1,), np.uint8), [3], [0.4]),
    "too large for a byte": (spaces.Box(0, 255, (1,), np.uint8), [3], [300]),
    "negative bit": (spaces.MultiBinary(2), [1, 0], [-1, 0]),
    "bit of 2": (spaces.MultiBinary(2), [1, 0], [2, 0]),
    "fractional category": (spaces.Discrete(3), 1.0, 1.5),
    "unknown category": (spaces.Discrete(3, start=1), 3, 0),
    "unknown among several": (spaces.MultiDiscrete([2, 5]), [1, 4], [4, 1]),
    "complex": (spaces.Box(-1, 1, (1,)), [0.5 + 0j], [0.5j]),
    "outside": (spaces.Box(-1, 1, (1,)), [0.5], [7.0]),
}


class WrongValue(Base):
    """From its `at`-th step on, it shows a value that its space does not hold."""

    def __init__(self, kind, at=0, only_terminal=False):
        self.observation_space, self.right, self.wrong = WRONG_VALUES[kind]
        self.at, self.only_terminal, self.total = at, only_terminal, 0

    def observe(self):
        is_wrong = self.total >= self.at and (self.t == self.limit or not self.only_terminal)
        return np.array(self.wrong if is_wrong else self.right)

    def act(self, action):
        self.total += 1
        return 1.0, self.only_terminal and self.t == self.limit


class WrongValueVector(gym.vector.VectorEnv):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs, kind, at):
        self.num_envs, self.left = num_envs, at
        self.right, self.wrong = (np.array([each] * num_envs) for each in WRONG_VALUES[kind][1:])

    def reset(self, **arguments):
        return self.right, {}

    def step(self, actions):
        self.left, never = self.left - 1, np.zeros(self.num_envs, bool)
        return self.wrong if self.left <= 0 else self.right, never + 1.0, never, never, {}


if "WrongValue-v0" not in gym.registry:
    gym.register("WrongValue-v0", WrongValue, vector_entry_point=WrongValueVector)


def normalized(frozen=False):
    env = gym.wrappers.NormalizeObservation(Guess())
    env.update_running_mean = not frozen
    return env


class Centred(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.mean = spaces.Box(-1, 1, (1,)), 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation - self.mean)
        return observation - self.mean


class Curriculum(Guess):
    def observe(self):
        return super().observe() / np.float32(1 + self.total)


class Draws(Guess):
    """Draws from a generator that it does not own, from step `after` of an episode on."""

    def __init__(self, source, after=0, limit=6):
        super().__init__()
        self.source, self.after, self.limit = source, after, limit
        self.shift = np.random.random() / 100 if source == "constructor" else 0

    def reset(self, *, seed=None, options=None):
        if self.source == "seeds numpy":
            np.random.seed(seed)
        return super().reset(seed=None if self.source == "drops seed" else seed)

    def draw(self):
        if self.t < self.after or self.source in ("drops seed", "constructor"):
            return super().draw() * 0.9 + self.shift
        if self.source == "space":
            return float(self.observation_space.sample()[0])
        return random.random() if self.source == "python" else np.random.normal() % 1


class ChangesSpace(Guess):
    """Its action space has 3 options from `when` on."""

    def __init__(self, when, at=0):
        super().__init__()
        self.when, self.at, self.action_space = when, at, spaces.Discrete(1)

    def begin(self, options):
        super().begin(options)
        self.action_space = spaces.Discrete(3 if self.when == "reset" and self.is_due else 1)

    @property
    def is_due(self):
        return self.total >= self.at

    def act(self, action):
        if self.when == "step" and self.is_due:
            self.action_space = spaces.Discrete(3)
        if self.when == "in place" and self.is_due:
            self.action_space.n = 3
        return float(action), super().act(action)[1]


class Buttons(Base):
    action_space = spaces.MultiBinary(3)

    def __init__(self, mask, dtype="bool"):
        self.mask = mask if dtype == "list" else np.array(mask, dtype)

    def action_masks(self):
        return self.mask


class AdditiveMask(Base):
    def action_masks(self):
        return np.array([0, -np.inf])


class Wins(Base):
    """Every fourth episode, by its seed, is a success. Only those say so."""

    def __init__(self, key="is_success", as_array=False, at=5):
        self.key, self.flag, self.at = key, np.array([True]) if as_array else True, at

    def info(self):
        return {self.key: self.flag} if self.t == self.at and self.np_random_seed % 4 == 0 else {}


class Faint(Guess):
    def observe(self):
        return super().observe() * np.float32(1e-7)


class FarOff(Guess):
    observation_space = spaces.Box(0, np.inf, (1,), np.float64)

    def observe(self):
        return np.array([1e9 + self.number])


class DimPicture(Guess):
    observation_space = spaces.Box(0, 255, (30, 30, 1))

    def observe(self):
        return np.full((30, 30, 1), self.number, np.float32)


class ScalesAction(Base):
    action_space = spaces.Box(-1, 1, (1,))

    def act(self, action):
        action *= 10
        return float(action[0]), False


class PortedFromGym(Base):
    def step(self, action):
        observation, reward, _, is_done, _ = super().step(action)
        return observation, reward, is_done, False, {"TimeLimit.truncated": is_done}


class ReadsInfo(Goals):
    def __init__(self, key="bump", at=0):
        self.key, self.at, self.total = key, at, 0

    def info(self):
        return {"bump": 1.0} if self.total >= self.at else {}

    def act(self, action):
        self.total += 1
        return -1.0 - self.info().get(self.key, 0), False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - (info or {}).get(
            self.key, 0
        )


class EndsAtGoal(Base):
    """Walks to 4, where its goal is or is not. It falls at step 3 of some episodes."""

    observation_space, action_space, limit = Goals.observation_space, Goals.action_space, 4

    def __init__(self, is_dense=False):
        self.is_dense = is_dense

    def begin(self, options):
        self.goal, self.falls = self.np_random.choice([4, 9]), self.np_random.random() < 0.3

    def observe(self):
        here = np.array([self.t], np.float32)
        return {"observation": here, "achieved_goal": here, "desired_goal": 0 * here + self.goal}

    def act(self, action):
        reward = float(self.compute_reward(np.array([self.t]), np.array([self.goal]), {}))
        return reward, self.t == self.goal or (self.falls and self.t == 3)

    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.abs(achieved_goal - desired_goal).sum(-1)
        return -distance if self.is_dense else 1.0 * (distance == 0)


class Simulator:
    def __init__(self):
        self.position = 0.0

    def advance(self):
        self.position = random.SystemRandom().random()
        return self.position


class SharedSimulator(Guess):
    simulator = Simulator()

    def draw(self):
        return self.simulator.advance()


class SharedGenerator(Guess):
    generator = np.random.RandomState()

    def reset(self, *, seed=None, options=None):
        self.generator.seed(seed)
        return super().reset(seed=seed)

    def draw(self):
        return self.generator.random()


class Staged(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.variant = 0

    def observation(self, observation):
        self.variant += 1
        return observation / self.variant


def staged():
    return Staged(Guess())


class Scratch(Guess):
    def __init__(self, path):
        super().__init__()
        Path(path, str(random.randrange(10**9))).mkdir()


class LegacyGenerator(Guess):
    def __init__(self):
        super().__init__()
        self.np_random = np.random.RandomState(0)

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def draw(self):
        return self.np_random.randint(100) / 100


class SlowDraws(Draws):
    def act(self, action):
        time.sleep(0.2 * (self.np_random_seed >> 30 & 3 == 2))  # Only in tests.
        return super().act(action)
