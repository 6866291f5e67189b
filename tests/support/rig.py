"""Builds the parts of a run without its folder."""

import contextlib
import json
import os
import re
import threading
from pathlib import Path

import numpy as np
from optree import tree_map

from tfrl.algorithms.learning.minibatch import Minibatch, UpdateInputs
from tfrl.algorithms.learning.minimizer import total_loss
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.environment.probe import describe
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.executors import ThreadExecutor
from tfrl.features.auxiliary.loss import draw_batches
from tfrl.report.server import Server
from tfrl.runs.config_file import write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.system.files import read_json_lines
from tfrl.system.lazy import tf
from tfrl.system.seeds import Purpose
from tfrl.training.agents.global_agent import in_graph, make_global_agent
from tfrl.training.replay import SequenceReplay
from tfrl.training.workers import WorkerAssignment

ROOT = Path(__file__).parents[2]

TINY = {
    "env_type": "tests.support.envs.basic:Corridor",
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


def users_variables():
    """The environment variables, without those by which the tests hurry TensorFlow along."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_"))}


def rows(path):
    return list(read_json_lines(path))


def training_episodes(folder):
    return [row for path in sorted(folder.glob("performance/*.log")) for row in rows(path)]


def spec_of(env_type, **flags):
    config = resolve(TINY | {"env_type": env_type} | flags).config
    return config.agent.acting_in(describe(config.environment, config.network.parameters_type))


class Rig(contextlib.ExitStack):
    """A global agent and its workers."""

    def __init__(self, **flags):
        super().__init__()
        self.run_config = run_config = resolve(TINY | flags).config
        self.config = config = run_config.agent
        spec = describe(config.environment, config.network.parameters_type)
        self.spec = spec = config.acting_in(spec)
        self.global_agent = make_global_agent(config, spec)
        self.network = self.global_agent.network
        plan = EpisodePlan(config.run.seed, Purpose.TRAINING, spec.items)
        source = EpisodeSource(plan, config.run.environment_count)
        keeps_traces = run_config.recording.show_episodes != "none"
        assignments = [
            WorkerAssignment(thread, environments, choose_backend(spec), source, 0, keeps_traces)
            for thread, environments in enumerate(run_config.worker_environments)
        ]
        executor = self.enter_context(ThreadExecutor(Supervisor(config.environment)))
        self.workers = executor.make_workers(self.global_agent, assignments)

    def collect(self, thread=0):
        return self.workers[thread].manager.collect()

    def learn(self, updates=1):
        """On one thread. Returns the last update's metrics."""
        agent = self.workers[0].agent
        for _ in range(updates):
            metrics = agent.update(self.collect().batch)
        return metrics

    def minibatch(self, samples, order=None, extras=()):
        scheduled = in_graph(tree_map(tf.constant, self.global_agent.scheduled()))
        return Minibatch(samples, UpdateInputs(self.config, self.network, scheduled, order), extras)

    def loss(self, samples):
        """The scalar that is minimised, and the metrics."""
        learner, minibatch = self.global_agent.learner, self.minibatch(samples)
        kind = "replayed" if minibatch.is_replayed else "fresh"
        terms = [each for each in learner.terms if kind in each.applies_to]
        return total_loss(learner.algorithm, learner.algorithm.loss, terms, minibatch)

    def weights(self, prefix=("actor", "critic"), agent=None):
        variables = (agent or self.global_agent).network.variables
        return np.concatenate([np.ravel(v) for k, v in variables.items() if k.startswith(prefix)])


class ReplayRig(Rig):
    """With a store, which `fill` feeds and `replay_due` learns from."""

    def __init__(self, **flags):
        super().__init__(**{"replay_mean": 3, "replay_sequence_length": 4} | flags)
        config, worker = self.config, self.workers[0]
        self.store = make_store(self.config, self.spec)
        self.replay = SequenceReplay(config, self.store, worker.agent, worker.environment_count, 0)

    def fill(self, rollouts=4):
        for _ in range(rollouts):
            self.replay.add(self.collect().composites)
        return self

    def batches(self, gradient_steps=1, seed=0, **options):
        generator = np.random.default_rng(seed)
        return draw_batches(
            self.store,
            self.run_config.auxiliary,
            self.config.replay.replay_sequence_length,
            gradient_steps,
            generator,
            **options,
        )

    def replay_due(self, global_step=0):
        """Each replayed update's metrics."""
        self.replay.plan(global_step)
        updates = []
        while self.replay.has_updates_due:
            updates.append(self.replay.update(global_step))
        return [each for each in updates if each is not None]


def write_rows(path, given, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.writelines(json.dumps(row) + "\n" for row in given)


def made_up_run(folder, returns=(1, 2, 3, 4), score=None, metrics=None, **flags):
    """A run's files without the training: one report and one episode every 100 steps."""
    steps = [100 * (index + 1) for index in range(len(returns))]
    config = resolve({"preset": "none", "max_timestep": steps[-1]} | flags).config
    folder.mkdir(parents=True)
    write_config(RunFolder(folder), config, 0)
    episodes = [
        {"global_step": s, "extrinsic_reward": r} for s, r in zip(steps, returns, strict=True)
    ]
    write_rows(folder / "performance/reward_0_0.log", episodes)
    reports = [
        row | {"wall_time": row["global_step"] / 50} | {k: v[i] for k, v in (metrics or {}).items()}
        for i, row in enumerate(episodes)
    ]
    write_rows(folder / "metrics.jsonl", reports)
    if score is not None:
        settings = {
            "episode_count": 10,
            "greedy": True,
            "env_kwargs": config.environment.env_kwargs,
        }
        test = episodes[-1] | {"extrinsic_reward": score, "episode_count": 10, "settings": settings}
        write_rows(folder / "test_statistics.log", [test | {"file": "test_results.log"}])
    return folder


def page_data(page):
    """Of a page's text, or of its file."""
    text = page.read_text() if isinstance(page, Path) else page
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def player_data(episode):
    text = (episode / "player.js").read_text()
    return json.loads(text.removeprefix("receiveEpisode(").removesuffix(");\n"))


@contextlib.contextmanager
def serving(folder):
    with Server(folder, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
