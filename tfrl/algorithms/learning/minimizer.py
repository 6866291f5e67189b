"""The gradient steps behind `Algorithm.minimize`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Losses
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.optimizers import Optimizers, StepPlan
from tfrl.algorithms.learning.total_loss import term_name, total_loss
from tfrl.algorithms.loss_term import FRESH, REPLAYED, BuiltInTerm, LossTerm
from tfrl.algorithms.ops.loops import repeat
from tfrl.networks.network import Network
from tfrl.system.lazy import tf

SIDES = ("actor", "critic")
_STEP_COUNT = "gradient_step_count"
"""Logged only where an algorithm may stop early."""


class Minimizer:
    """Takes the gradient steps of an algorithm's loss and its loss terms."""

    def __init__(
        self, network: Network, algorithm: Algorithm, terms: list[LossTerm], replays_critic: bool
    ) -> None:
        """replays_critic: whether replayed minibatches train the critic too."""
        self._network, self._replays_critic = network, replays_critic
        self._algorithm, self._terms = algorithm, terms
        self.own_partitions: list[str] = []
        """The algorithm's attributes that hold trained variables."""
        self.optimizers: Optimizers

    def minimize(
        self,
        loss: Callable[[Any], Losses],
        batch: Minibatch,
        train: Sequence[str] | None,
        only_if: tf.Tensor | None,
    ) -> dict[str, tf.Tensor]:
        plan, terms = self.plan(batch.is_replayed, train), self.terms_for(batch.is_replayed, train)

        def step(minibatch: Minibatch) -> dict[str, tf.Tensor]:
            gradients, metrics = self.gradients(loss, terms, minibatch, plan)
            stops = self._algorithm.stops_early(metrics)
            metrics |= self.optimizers.step(gradients, plan, batch.inputs.scheduled, stops)
            if stops is not None:
                metrics[_STEP_COUNT] = tf.cast(~stops, self._network.dtype)
            return metrics

        def all_steps() -> dict[str, tf.Tensor]:
            if (order := batch.inputs.order) is None:
                return step(batch.renewed())
            rows = repeat(
                order.shape[0],
                lambda index: step(batch.take(index)),
                self._network.dtype,
                stops=lambda metrics: metrics[_STEP_COUNT] < 1 if _STEP_COUNT in metrics else None,
            )
            return summarize_steps(rows)

        if only_if is None:
            return all_steps()
        names: list[str] = []

        def when_due() -> dict[str, tf.Tensor]:
            names.extend(metrics := all_steps())
            return metrics

        def otherwise() -> dict[str, tf.Tensor]:
            # A graph traces both branches. Eager code runs only one, and must look the names up.
            if not names:
                names.extend(total_loss(self._algorithm, loss, terms, batch.renewed())[1])
                names.append("gradient_norm")
            nothing = dict.fromkeys(names, tf.constant(math.nan, self._network.dtype))
            return nothing | {"skipped_steps": tf.zeros((), self._network.dtype)}

        return tf.cond(only_if, when_due, otherwise)

    def gradients(
        self,
        loss: Callable[[Any], Losses],
        terms: list[LossTerm],
        minibatch: Minibatch,
        plan: StepPlan,
    ) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            total, metrics = total_loss(self._algorithm, loss, terms, minibatch)
        return self.optimizers.gradients(tape, total, plan), metrics

    def terms_for(self, is_replayed: bool, train: Sequence[str] | None = None) -> list[LossTerm]:
        """The terms for this kind of minibatch. Empty if the step does not train the actor."""
        if train is not None and "actor" not in train:
            return []
        kind = REPLAYED if is_replayed else FRESH
        return [term for term in self._terms if kind in term.applies_to]

    def plan(self, is_replayed: bool, train: Sequence[str] | None = None) -> StepPlan:
        """The partitions that a step trains, grouped by gradient clip."""
        side = []
        for term in self.terms_for(is_replayed, train):
            own = term.partitions if isinstance(term, BuiltInTerm) else [term_partition(term)]
            side += [[name] for name in own]
        names = list(dict.fromkeys((*SIDES, *self.own_partitions) if train is None else train))
        is_critic_fixed = is_replayed and not self._replays_critic
        sides = [k for k in names if k in SIDES and not (k == "critic" and is_critic_fixed)]
        # Each of an ensemble's policies has a clip of its own.
        main = [[k + owner for k in sides] for owner in self._network.model.owners]
        # "critic" also names an algorithm's own `self.critic`, and likewise for the actor.
        main[-1] += [
            algorithm_partition(name) if name in self.own_partitions else name
            for name in names
            if name in self.own_partitions or name not in SIDES
        ]
        return StepPlan(main, side)


def algorithm_partition(attribute: str) -> str:
    return f"algorithm_{attribute}"


def term_partition(term: LossTerm) -> str:
    return f"term_{term_name(term)}"


def summarize_steps(rows: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Averages each gradient step's metrics, [steps], and sums those that count steps.

    NaN marks a step that did not compute the metric.
    """
    table = tf.stack(list(rows.values()), axis=1)
    is_known = ~tf.math.is_nan(table)
    sums = tf.reduce_sum(tf.where(is_known, table, tf.zeros_like(table)), 0)
    counts = tf.reduce_sum(tf.cast(is_known, table.dtype), 0)
    is_mean = [name not in ("skipped_steps", _STEP_COUNT) for name in rows]
    return dict(zip(rows, tf.unstack(tf.where(is_mean, sums / counts, sums)), strict=True))
