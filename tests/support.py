"""Builds the parts of a run without its folder."""

import contextlib
import json
from pathlib import Path

import numpy as np

from tfrl.algorithms.agent import make_compiler
from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.config.resolve import resolve
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.backends.in_process import Season
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.probe import describe
from tfrl.files import read_json_lines
from tfrl.runtime.loop import hire_workers
from tfrl.seeds import Purpose

ROOT = Path(__file__).parent.parent

TINY = {
    "env_type": "tests.envs:Corridor",
    "preset": "none",
    "compilation": "eager",
    "hidden_sizes": "8",
    "environment_count": 2,
    "batch_size": 8,
    "epoch_count": 1,
    "show_episodes": "none",
}
QUICK = TINY | {"max_timestep": 32, "save_interval_step": 1000, "validation_episode_count": 1}


def as_arguments(flags):
    return [f"--{k}={json.dumps(v) if isinstance(v, dict) else v}" for k, v in flags.items()]


def rows(path):
    return list(read_json_lines(path))


def training_episodes(folder):
    return [row for path in sorted(folder.glob("performance/*.log")) for row in rows(path)]


def spec_of(env_type, **flags):
    config = resolve(TINY | {"env_type": env_type} | flags).config
    return describe(config.environment, config.network.parameters_type)


class Rig(contextlib.ExitStack):
    """A global agent and its workers."""

    def __init__(self, **flags):
        super().__init__()
        self.config = config = resolve(TINY | flags).config
        self.spec = spec = describe(config.environment, config.network.parameters_type)
        self.master = GlobalAgent(config, spec, make_compiler(config, spec))
        self.network = self.master.network
        plan = EpisodePlan(config.run.seed, Purpose.TRAINING, spec.dataset_size)
        season = Season(plan, config.run.environment_count)
        self.workers = hire_workers(self.master, choose_backend(spec), season, self)

    def collect(self, thread=0):
        return self.workers[thread].manager.collect()

    def learn(self, updates=1):
        """On one thread. Returns the last update's metrics."""
        agent = self.workers[0].agent
        for _ in range(updates):
            metrics = agent.learn(self.collect().batch)
        return metrics

    def weights(self, prefix=("actor", "critic"), agent=None):
        variables = (agent or self.master).network.variables
        return np.concatenate([np.ravel(v) for k, v in variables.items() if k.startswith(prefix)])
