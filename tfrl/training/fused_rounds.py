"""Runs many rounds of rollout and update in one compiled call, on a graph world.

The calls run ahead of the training loop, on another thread and on copies of the variables. They
return each round's rollout, metrics and variables, which the loop then takes one round at a time.
So logs, checkpoints and faults are as without them, and whatever is ahead can be thrown away.
"""

from __future__ import annotations

import collections
import copy
import time
from collections.abc import Mapping
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np
import optree

from tfrl.algorithms.acting.compiler import Compiler, Packed, pack_scalars
from tfrl.algorithms.feature import Metrics
from tfrl.algorithms.ops.loops import scan
from tfrl.environment import rewards
from tfrl.environment.backends.graph import GraphCollector
from tfrl.environment.manager import Collected, EnvironmentManager
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.experience.batch import ExperienceBatch
from tfrl.networks.variables import assign_flat, flatten, tf_variable
from tfrl.system.lazy import tf
from tfrl.system.threads import start_future
from tfrl.training.agents.global_agent import GlobalAgent, update_metrics
from tfrl.training.workers import Worker

_SECONDS_PER_CALL = 0.25
"""A stopping run waits for the call under way."""
_MOST_ROUNDS = 32
_MOST_BYTES = 32 << 20


class _Plan(NamedTuple):
    """What Python decides about a round before it runs."""

    inputs: tuple[Any, ...]
    """The noise, the order of the minibatches, and the schedules."""
    generator_state: Any
    """After the noise was drawn."""


class _ForeignVariables(Exception):
    """The graph uses variables that are not the agent's, so it must not run ahead."""


def can_fuse(agent: GlobalAgent, worker: Worker) -> bool:
    """Whether this lone worker's rounds need no Python between rollout and update."""
    config, environment = agent.config, agent.spec.config
    is_alone = isinstance(worker.manager, EnvironmentManager) and worker.agent is agent  # Not Ray.
    if not is_alone or agent.compiler.mode != "xla" or config.uses_composites:
        return False
    collector = worker.manager.collector
    return (
        isinstance(collector, GraphCollector)
        and not config.counts_visits
        and type(collector.noise) is PolicyNoise
        and environment.repeats == (1,)  # Schedules need each round's steps in advance.
        and rewards.is_built_in(environment.extrinsic_reward_manipulator)
        and config.batches.big_batch_size in (None, worker.environment_count)
        and _rounds_per_call(agent, worker) > 1
    )


class FusedRounds:
    """Stands in for a lone worker's `collect` and for the global agent's `update`."""

    def __init__(self, agent: GlobalAgent, worker: Worker) -> None:
        self._agent, self._manager = agent, worker.manager
        assert isinstance(worker.manager.collector, GraphCollector)
        self._collector = worker.manager.collector
        self._shape = agent.config.batches.batch_size, worker.environment_count
        self._most, self._count = _rounds_per_call(agent, worker), 2
        self._variables = list(agent.variables.values())
        # As a plain graph, since XLA would make it wait for the call under way.
        self._load = Compiler("graph").compile(
            "load", lambda flat: assign_flat(self._variables, flat), self._variables
        )
        self._has_started, self._is_possible = False, True
        self._planned: collections.deque[_Plan] = collections.deque()
        self._finished: collections.deque[tuple[_Plan, Any]] = collections.deque()
        self._running: futures.Future[list[tuple[_Plan, Any]]] | None = None
        self._unlearned: tuple[Any, Packed, Packed] | None = None

    @property
    def is_mid_round(self) -> bool:
        """Whether the update of the last rollout is still to be taken."""
        return self._unlearned is not None

    def collect(self) -> Collected:
        start = time.perf_counter()
        if self._is_possible and not self._finished:
            self._fetch()
        if not self._is_possible:
            return self._manager.collect()
        plan, ((carry, returns), unrolled, metrics, variables) = self._finished.popleft()
        fetched = time.perf_counter()
        self._collector.noise.generator.bit_generator.state = plan.generator_state
        collected = self._manager.process(self._collector.advance(carry, unrolled), fetched)
        self._manager.running_returns = returns  # NumPy's own may round differently.
        self._unlearned = variables, metrics, plan.inputs[-1]
        collected.seconds["learning"] += fetched - start
        return collected

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any]) -> Metrics:
        if self._unlearned is None:
            return self._agent.update(batch, extras)
        (variables, metrics, scheduled), self._unlearned = self._unlearned, None
        with self._agent.lock:
            self._load(variables)
            self._agent.count_update(batch)
        return update_metrics(metrics, scheduled)

    def close(self) -> None:
        if self._running:
            futures.wait([self._running])

    def _start(self) -> None:
        """Copies everything that a round changes, as the loop has it now."""
        agent = self._agent
        copies = [tf.Variable(tf_variable(each), trainable=False) for each in self._variables]
        self._run = agent.compiler.compile("round", self._rounds_graph, self._variables, copies)
        generator = copy.deepcopy(self._collector.noise.generator)
        self._noise = PolicyNoise(agent.spec.actions, generator)
        self._state = self._collector.carry, self._manager.running_returns
        self._global_step, self._update_count = agent.global_step, agent.update_count
        self._has_started = True

    def _fetch(self) -> None:
        """Takes the next call's rounds, and keeps one call running and another planned."""
        try:
            if not self._has_started:
                self._start()
                self._finished += self._call(self._take_plans())  # It traces and compiles.
            else:
                assert self._running is not None
                self._finished += self._running.result()
        except _ForeignVariables:
            self._is_possible = False
            return
        plans = self._take_plans()
        self._running = start_future(lambda: self._call(plans)) if plans else None
        self._plan()

    def _take_plans(self) -> list[_Plan]:
        self._plan()
        return [self._planned.popleft() for _ in range(min(self._count, len(self._planned)))]

    def _plan(self) -> None:
        agent, (length, width) = self._agent, self._shape
        while len(self._planned) < self._count and (
            self._global_step < agent.config.run.max_timestep
        ):
            inputs = (
                self._collector.draw_noise(self._noise),
                agent.shuffled_minibatches(self._shape, self._update_count),
                pack_scalars(agent.learner.schedules(self._global_step), np.array),
            )
            self._planned.append(_Plan(inputs, self._noise.generator.bit_generator.state))
            self._global_step += length * width
            self._update_count += 1

    def _call(self, plans: list[_Plan]) -> list[tuple[_Plan, Any]]:
        start = time.perf_counter()
        padded = plans + plans[-1:] * (self._most - len(plans))
        inputs = optree.tree_map(lambda *parts: np.array(parts), *(each.inputs for each in padded))
        stacked = self._run(self._state, inputs, np.array(len(plans), np.int32))
        leaves, structure = optree.tree_flatten(stacked)
        # Copies, since an episode's trace would otherwise keep all the rounds in memory.
        rounds = [structure.unflatten([x[i].copy() for x in leaves]) for i in range(len(plans))]
        self._state = rounds[-1][0]
        fitting = int(_SECONDS_PER_CALL / (time.perf_counter() - start) * len(plans))
        self._count = min(max(fitting, 1), self._most)
        return list(zip(plans, rounds, strict=True))

    def _rounds_graph(self, state: Any, inputs: Any, count: tf.Tensor) -> Any:
        first = tf.nest.map_structure(lambda each: each[0], inputs)
        function = tf.function(self._round_graph, autograph=False)
        one_round = function.get_concrete_function(state, first)
        own = {id(tf_variable(each)) for each in self._variables}
        if not own.issuperset(map(id, one_round.variables)):
            raise _ForeignVariables
        return scan(one_round, state, inputs, count)

    def _round_graph(self, state: Any, inputs: Any) -> tuple[Any, ...]:
        """Returns the next state, the rollout, the metrics, and the variables after the update."""
        (carry, returns), (noise, order, scheduled) = state, inputs
        config, spec = self._agent.config, self._agent.spec
        carry, unrolled, trajectory, raw_reward = self._collector.unroll_graph(carry, *noise)
        scores = unrolled.scores
        manipulator = rewards.make_manipulator(spec.config.extrinsic_reward_manipulator, tf)
        extrinsic = manipulator(tf.cast(raw_reward, tf.float64))
        reward = tf.concat([extrinsic, tf.cast(scores.intrinsic_reward, tf.float64)], -1)
        ended = trajectory.terminated | trajectory.truncated
        so_far, returns = rewards.running_returns_graph(reward, ended, returns, config.reward_heads)
        batch = ExperienceBatch(
            trajectory=trajectory,
            reward=tf.cast(reward, spec.observations.float_type),
            return_so_far=so_far,
            log_prob=scores.log_prob,
            value=scores.value,
            final_value=scores.final_value,
        )
        metrics = self._agent.update_graph(batch, order, scheduled, {})
        return (carry, returns), unrolled, metrics, flatten(self._variables)


def _rounds_per_call(agent: GlobalAgent, worker: Worker) -> int:
    decisions = agent.config.batches.batch_size * worker.environment_count
    numbers = sum(tf_variable(each).shape.num_elements() for each in agent.variables.values())
    size = 4 * numbers + decisions * (2 * agent.spec.observations.bytes_per_step + 128)
    return min(_MOST_ROUNDS, _MOST_BYTES // size)
