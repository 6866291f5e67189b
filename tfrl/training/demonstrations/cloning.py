"""Fits the global agent to demonstrations: as a whole run, or as an on-policy one's warm start."""

from __future__ import annotations

import collections
import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.algorithms.acting.compiler import Packed, pack_scalars, unpack_scalars
from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.built_in.bc import BehaviorCloning
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Metrics
from tfrl.algorithms.learning.demonstration_samples import DemonstrationSamples, running_returns
from tfrl.algorithms.learning.learner import Learner
from tfrl.algorithms.learning.samples import Samples
from tfrl.algorithms.registry import AlgorithmChoice
from tfrl.config.learning import OptimizerConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.demonstration import Demonstration
from tfrl.networks.moments import moments_of
from tfrl.networks.network import Network
from tfrl.networks.variables import Weights, assign, values_of
from tfrl.runs.figures import percent
from tfrl.runs.loop_state import State
from tfrl.system import seeds
from tfrl.system.errors import Interrupted
from tfrl.system.lazy import tf
from tfrl.system.messages import log
from tfrl.training.agents.global_agent import (
    GlobalAgent,
    in_graph,
    learner_variables,
    logged_schedules,
)
from tfrl.training.demonstrations.source import DemonstrationSource
from tfrl.training.monitor import Monitor
from tfrl.training.replay import Replay

_FEWEST_STEPS, _MOST_STEPS = 25, 200
"""The gradient steps of an epoch, which is otherwise one pass over the demonstrations."""
_MOST_BYTES = 256 << 20
_LEAST_GAIN = 0.002
"""A held-out loss that is lower by less than this share does not count as progress."""
_MEASURED_AT_ONCE = 2048
FROZEN_COUNT = 1e18
"""No run takes enough steps to move a normaliser that has seen this many."""


class Cloner:
    """Runs epochs of behaviour cloning, and keeps the weights with the best held-out loss."""

    def __init__(self, agent: GlobalAgent, episodes: list[Demonstration]) -> None:
        self._agent, self._network = agent, agent.network
        self._config, self._learner = agent.config, agent.learner
        if not agent.config.is_offline:  # Its optimisers are kept for what follows.
            self._config = _for_warm_start(agent.config)
            self._learner = Learner(self._config, agent.network, warns=False)
        variables = list(learner_variables(agent.network, self._learner).values())
        self._update = agent.compiler.compile("cloning", self._update_graph, variables)
        self._measure = agent.compiler.compile(
            "clone_losses", self._learner.held_out_losses, variables
        )
        self.best: dict[str, Any] = {}
        """The best epoch's `loss`, `metrics` and `weights`, and the `epochs_since` progress."""
        self.use(episodes)

    def use(self, episodes: list[Demonstration]) -> None:
        """Takes new demonstrations, and forgets the best loss on the old ones."""
        network, config = self._network, self._config
        learned, held_out = split_episodes(episodes, config.demonstrations.held_out_fraction)
        shared = config, network.state_size, float(network.reward_scale())
        self._learned = DemonstrationSamples(learned, *shared)
        self._held_out = DemonstrationSamples(held_out, *shared) if held_out else None
        size = config.batches.minibatch_size or self._learned.decision_count
        self._width = min(self._learned.columns_for(size), self._learned.width)
        steps = min(max(self._learned.width // self._width, _FEWEST_STEPS), _MOST_STEPS)
        length = len(self._learned.table.weight)
        step_bytes = self._width * length * network.spec.observations.bytes_per_step
        self.steps_per_epoch = max(1, min(steps, _MOST_BYTES // step_bytes))
        self.best = {}

    @property
    def is_done(self) -> bool:
        patience = self._config.demonstrations.cloning_patience
        return bool(patience and self.best and self.best["epochs_since"] >= patience)

    def epoch(self, step: int) -> Metrics:
        """Takes `steps_per_epoch` gradient steps. step: how many came before."""
        generator = seeds.generator(self._config.run.seed, "cloning", step)
        samples = self._learned.draw(self.steps_per_epoch * self._width, generator)
        order = np.arange(samples.weight.shape[1], dtype=np.int32).reshape(-1, self._width)
        scheduled = pack_scalars(self._learner.schedules(step), np.array)
        metrics = unpack_scalars(self._update(samples, order, scheduled))
        metrics = {name: value for name, value in metrics.items() if not math.isnan(value)}
        if self._held_out:
            metrics |= {f"held_out_{k}": v for k, v in self._losses(self._held_out).items()}
        loss = metrics.get("held_out_cloning_loss", metrics.get("cloning_loss", math.inf))
        self._note(loss, metrics)
        return metrics | logged_schedules(scheduled)

    def restore_best(self) -> None:
        if self.best:
            assign(self._network.variables, self.best["weights"])

    def _note(self, loss: float, metrics: Metrics) -> None:
        before = self.best.get("loss", math.inf)
        since = 0 if loss < before * (1 - _LEAST_GAIN) else self.best.get("epochs_since", 0) + 1
        if loss < before or not self.best:
            weights: Weights = values_of(self._network.variables)
            self.best = {"loss": loss, "metrics": metrics, "weights": weights}
        self.best["epochs_since"] = since

    def _losses(self, samples: DemonstrationSamples) -> Metrics:
        width = min(samples.columns_for(_MEASURED_AT_ONCE), samples.width)
        sums: Metrics = collections.defaultdict(float)
        for first in range(0, samples.width, width):
            part = samples.take(first + np.arange(width))
            for name, mean in self._measure(part).items():
                sums[name] += float(mean) * float(part.weight.sum()) / samples.decision_count
        return sums

    def _update_graph(self, samples: Samples, order: tf.Tensor, scheduled: Packed) -> Packed:
        metrics = self._learner.update(samples, order, in_graph(scheduled), {})
        del metrics["explained_variance"]  # The samples have no old values.
        return pack_scalars(metrics, tf.stack)


def _for_warm_start(config: AgentConfig) -> AgentConfig:
    """The config of `--algorithm=bc` on this run's network."""
    own = BehaviorCloning.defaults
    return dataclasses.replace(
        config,
        algorithm=BehaviorCloning,
        choice=AlgorithmChoice("bc"),
        features=(),
        optimizer=OptimizerConfig(
            learning_rate=own["learning_rate"], max_gradient_norm=own["max_gradient_norm"]
        ),
        batches=dataclasses.replace(config.batches, minibatch_size=own["minibatch_size"]),
    )


def split_episodes(
    episodes: list[Demonstration], fraction: float
) -> tuple[list[Demonstration], list[Demonstration]]:
    """Those to learn from, and evenly spaced ones to hold out. A lone episode gives its end."""
    if not fraction or sum(each.length for each in episodes) < 2:
        return episodes, []
    if len(episodes) == 1:
        (whole,) = episodes
        cut = min(max(round(whole.length * (1 - fraction)), 1), whole.length - 1)
        return [_part(whole, 0, cut)], [_part(whole, cut, whole.length)]
    is_held = np.diff(np.floor(np.arange(len(episodes) + 1) * fraction + 1e-9)) > 0
    is_held[-1] |= not is_held.any()
    pairs = list(zip(episodes, is_held, strict=True))
    return [each for each, held in pairs if not held], [each for each, held in pairs if held]


def _part(episode: Demonstration, start: int, stop: int) -> Demonstration:
    seen = tree_map(lambda values: values[start : stop + 1], episode[:2])
    decided = tree_map(lambda values: values[start:stop], episode[2:-2])
    return Demonstration._make([*seen, *decided, *episode[-2:]])


def fit_normalizers(
    network: Network, episodes: list[Demonstration], config: LearningConfig, freezes: bool
) -> None:
    """Gives the demonstrations' moments to the normalisers that have none yet.

    freezes: those of observations then stay, so that they cannot shift under cloned weights.
    """
    for name, head in network.inputs.items():
        if (moments := head.moments) is None:
            continue
        if not float(moments.count):
            own = [e for e in episodes if _fills(network, name, e)] or episodes
            values = np.concatenate([each.observation[name][:-1] for each in own])
            for part in np.array_split(values, 1 + values.nbytes // (16 << 20)):
                seen = tf.constant(network.spec.observations.padded({name: part})[name])
                moments.merge(head.batch_moments(seen, tf.ones(len(part), tf.bool)))
            # What the teacher never varied would be magnified without limit once the agent does.
            mean, variance = moments.mean.numpy(), moments.variance.numpy()
            is_constant = (variance <= 1e-12 * mean**2) & freezes
            moments.variance.assign(np.where(is_constant, 1, variance))
        if freezes:
            moments.count.assign(FROZEN_COUNT)
    scale = network.return_moments
    if scale is not None and not float(scale.count) and episodes[0].has_rewards:
        returns = running_returns(episodes, config)[:, None]
        scale.merge(moments_of(tf.constant(returns), tf.ones(len(returns))))


def _fills(network: Network, head: str, episode: Demonstration) -> bool:
    """Whether the episode is of a policy that sees this observation head."""
    rows = network.model.rows_with(head, episode.observation)
    return rows is None or bool(rows[0])


class Cloning:
    """The `Source` of demonstrations. It clones until the held-out loss stops falling, and again
    after each round of DAgger.
    """

    replay: Replay | None = None
    awaits_report = False

    def __init__(
        self,
        agent: GlobalAgent,
        episodes: list[Demonstration],
        source: DemonstrationSource,
        supervisor: Supervisor,
        state: State,
    ) -> None:
        """episodes: grows by DAgger's. state: from a checkpoint, or empty."""
        self._agent, self._source, self._supervisor = agent, source, supervisor
        self._round = state.get("dagger_round", 0)
        episodes[:] = [each for each in episodes if each.dagger_round <= self._round]
        self._episodes, self._cloner = episodes, Cloner(agent, episodes)
        self._cloner.best = state.get("best", {})
        self.before_playing: Callable[[], None] = lambda: None
        self.on_new_episodes: Callable[[], None] = lambda: None

    def state(self) -> State:
        return {"dagger_round": self._round, "best": self._cloner.best}

    @property
    def is_mid_round(self) -> bool:
        return self.awaits_report

    @property
    def is_exhausted(self) -> bool:
        rounds = self._agent.config.demonstrations.dagger_rounds
        return self._cloner.is_done and self._round >= rounds

    def advance(self, monitor: Monitor) -> None:
        """Takes an epoch, or else a round of DAgger."""
        if self._cloner.is_done:
            self._ask_the_rule()
            return
        agent, start = self._agent, time.perf_counter()
        metrics = self._cloner.epoch(agent.global_step)
        agent.global_step += self._cloner.steps_per_epoch
        agent.update_count += 1
        monitor.on_update(metrics, time.perf_counter() - start)
        self.awaits_report = True

    def finish(self) -> bool:
        """Keeps the best epoch's weights. Returns whether it stopped before --max_timestep."""
        self._conclude(self._agent.global_step)
        if not self.is_exhausted and self._agent.config.demonstrations.cloning_patience:
            log.warning("The clone was still improving. Raise --max_timestep, and add --resume.")
        return self.is_exhausted

    def warm_start(self) -> None:
        """Clones before an on-policy run's first round, without counting global steps."""
        step = 0
        while step < BehaviorCloning.defaults["max_timestep"] and not self.is_exhausted:
            if self._supervisor.is_stopping:
                raise Interrupted
            if self._cloner.is_done:
                self._ask_the_rule()
            self._cloner.epoch(step)
            step += self._cloner.steps_per_epoch
        self._conclude(step)

    def _ask_the_rule(self) -> None:
        """DAgger (Ross et al., 2011): the rule labels the states that the clone reaches."""
        self._cloner.restore_best()
        clone = self._agent.actor(critic=False)
        self.before_playing()
        labelled = self._source.play(self._round + 1, clone)
        self._episodes += labelled
        self.on_new_episodes()
        self._round += 1
        self._cloner.use(self._episodes)
        log.info(f"  DAgger round {self._round}: {sum(e.length for e in labelled):,} new decisions")

    def _conclude(self, step: int) -> None:
        self._cloner.restore_best()
        if (left := self._agent.config.demonstrations.dagger_rounds - self._round) > 0:
            log.warning(f"Cloning ran out of gradient steps before {left} of its --dagger_rounds.")
        log.info(f"Cloned in {step:,} gradient steps: {_describe(self._cloner.best['metrics'])}")


def _describe(metrics: Metrics) -> str:
    is_held_out = "held_out_cloning_loss" in metrics
    prefix, name = ("held_out_", "held-out loss") if is_held_out else ("", "loss")
    text = f"{name} {metrics.get(f'{prefix}cloning_loss', math.nan):.4g}"
    if (share := metrics.get(f"{prefix}cloning_accuracy")) is not None:
        text += f", the same choices in {percent(share, 1)} of those decisions"
    return text
