"""A curriculum: the goal moves away as the agent learns, while validation stays on the real task.

python examples/curriculum.py
"""

import argparse

import gymnasium as gym

import tfrl

REAL_DISTANCE = 40


class Tightrope(gym.Env):
    """Step to the side that the wind does not blow to, `distance` times. Only the end pays."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, distance=REAL_DISTANCE):
        self.distance = distance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps_left, self.wind = self.distance, self.np_random.integers(2)
        return self.wind, {}

    def step(self, action):
        has_fallen = action == self.wind
        self.steps_left, self.wind = self.steps_left - 1, self.np_random.integers(2)
        has_arrived = self.steps_left == 0 and not has_fallen
        is_over = bool(has_fallen or has_arrived)
        return self.wind, float(has_arrived), is_over, False, {"success": has_arrived}


def curriculum(update: tfrl.Update) -> None:
    # The environments hold the level, so the hook has no state of its own to lose on resuming.
    distance = update.get_attr("distance")[0]
    if update.metrics.get("success", 0) > 0.6:
        distance = min(2 * distance, REAL_DISTANCE)
        update.set_attr("distance", distance)
    update.log("distance", distance)


def train(config: dict) -> tfrl.TrainResult:
    tasks = {"env_kwargs": {"distance": 2}, "validation_env_kwargs": {"distance": REAL_DISTANCE}}
    return tfrl.train(Tightrope, tasks | {"max_timestep": 20_000} | config, on_update=curriculum)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log_dir", default="logs/curriculum")
    result = train({"log_dir": parser.parse_args().log_dir})
    print(f"On the real task, the best validation returned {result.best_score}.")
