"""Small logs whose right answers are known, and the systems behind them."""

import csv
import datetime

import gymnasium as gym
import numpy as np

from tfrl.offline.reading.source import read_source
from tfrl.runs.settings.resolve import resolve

START = datetime.datetime(2024, 3, 1, 22)


def write(path, columns, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, **dialect)
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def read(path, **flags):
    return read_source(resolve({"demonstrations": str(path)} | flags).config, lambda: False)


def counted(count=200):
    """Each row's level is its number, so a transition shows which rows it joins."""
    numbers = np.arange(count)
    return {
        "when": [str(START + datetime.timedelta(minutes=10 * i)) for i in range(count)],
        "level": list(numbers * 2.0),
        "action": list(numbers % 50 / 4),
        "reward": list(-(numbers % 100) / 8),
    }


def transitions(log):
    """(row, next row or None) for each decision, by the numbers of `counted`."""
    seen = next(iter(log.observation.values()))[:, 0] / 2
    rows = [
        row for start, n in log.stretches[["start", "length"]] for row in range(start, start + n)
    ]
    return [(int(seen[i]), None if log.terminated[i] else int(seen[i + 1])) for i in rows]


def tank(count=3000, noise=1.0, seed=0, delay=False):
    """The level follows the valve, at once or a step later, and should be 1. The operator aims
    at 0, so their reward is -1 - noise², and that of a valve held at v is -(v - 1)².
    """
    generator = np.random.default_rng(seed)
    wind = generator.normal(size=count)
    valve = noise * generator.normal(size=count) + (0 if noise else wind)
    level = np.append(np.zeros(1 + delay), valve[: -1 - delay])
    return {"level": level, "wind": wind, "action": valve, "reward": -((level - 1) ** 2)}


def shop(count=1200, seed=0):
    """Episodes of one decision. On each day one mode pays, as does the highest price."""
    generator = np.random.default_rng(seed)
    day, mode = generator.choice(["Mon", "Sat"], count), generator.choice(["eco", "turbo"], count)
    price, heat = generator.choice([5, 7.5, 20], count), generator.uniform(40, 60, count)
    reward = ((day == "Sat") == (mode == "turbo")) + price / 20 - np.abs(heat - 55) / 10
    seen = {"day": day, "stock": generator.normal(size=count)}
    return seen | {
        "mode": mode,
        "heat": heat,
        "price": price,
        "reward": reward,
        "done": [1] * count,
    }


class Tank(gym.Env):
    """Its keys are in another order than the log's columns, and its valve has another range."""

    observation_space = gym.spaces.Dict(
        [(name, gym.spaces.Box(-99, 99, ())) for name in ("spare", "wind", "Level")]
    )
    action_space = gym.spaces.Box(-50, 50, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(0.0), {}

    def step(self, action):
        self.count += 1
        return self.observe(action[0]), float(action[0]), False, self.count == 4, {}

    def observe(self, level):
        return {
            k: np.array(v, np.float32) for k, v in {"spare": 9, "wind": -1, "Level": level}.items()
        }


class Misnamed(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("MountainCarContinuous-v0"))

    def get_observation_names(self):
        return ["wind", "height"]


def wide_open(observation, mask, generator):
    return [41 + observation["wind"]]


def rise(row, following):
    return following["level"] - row["level"] + (row["note"] == "big")
