"""A dryer that its operator runs loosely. `python examples/dryer.py` writes their log, dryer.csv.

Wet material passes through a drum, which a steam valve heats. It should leave with 8% moisture, on
little steam. The operator reacts to the moisture, which is late, and not to the feed behind it.

tfrl needs only the log. `Dryer` stands in for the real plant, to show how near the estimates come.
"""

import csv
import datetime
import sys

import gymnasium as gym
import numpy as np

COLUMNS = ("TI101_Temp_C", "AI102_Moisture_pct", "FI100_Feed_tph", "FV103_Steam_OP", "KPI")
NOISE = (0.3, 0.08, 0.6)


class Dryer(gym.Env):
    """A step is a minute."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, minutes=1000):
        self.minutes = minutes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.minute = np.array([80.0, 9.0, 20.0]), 0
        return self.state.astype(np.float32), {}

    def step(self, action):
        (temperature, moisture, feed), steam = self.state, float(action[0])
        # Each reading moves a part of the way to where the others would hold it.
        settled = (50 + 0.8 * steam - 0.5 * feed, 17 + 0.6 * feed - 0.25 * temperature, 20)
        self.state = self.state + (0.25, 0.3, 0.03) * (settled - self.state)
        self.state += self.np_random.normal(0, NOISE)
        self.minute += 1
        reward = -((moisture - 8) ** 2) - 0.01 * steam
        return self.state.astype(np.float32), reward, False, self.minute == self.minutes, {}


def operator(observation, mask, generator):
    return np.clip([34 + 2.5 * observation[1] + generator.normal(0, 8)], 0, 100)


def write_log(path, minutes=20_000, seed=0, rule=operator):
    """As a historian would: one stream, with an outage and a sensor that fails twice."""
    plant, generator = Dryer(minutes), np.random.default_rng([seed, 1])
    seen, start = plant.reset(seed=seed)[0], datetime.datetime(2024, 3, 1)
    outage = range(minutes * 35 // 100, minutes * 38 // 100)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Timestamp", *COLUMNS])
        for minute in range(minutes):
            steam = rule(seen, None, generator)
            following, reward, *_ = plant.step(steam)
            cells = [f"{each:.2f}" for each in (*seen, *steam, reward)]
            if minute in (minutes // 16, minutes * 3 // 4):
                cells[0] = "Bad Input"
            if minute not in outage:
                writer.writerow([start + datetime.timedelta(minutes=minute), *cells])
            seen = following


if __name__ == "__main__":
    write_log(sys.argv[1] if sys.argv[1:] else "dryer.csv")
