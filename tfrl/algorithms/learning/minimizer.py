"""The gradient steps behind `Algorithm.minimize`, and the checked sum of losses they lower."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import (
    Component,
    ComponentError,
    Losses,
    explain_user_errors,
    is_built_in,
)
from tfrl.algorithms.config import FRESH, REPLAYED
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.optimizers import Optimizers, StepPlan
from tfrl.algorithms.loss_term import BuiltInTerm, LossTerm
from tfrl.algorithms.ops.loops import repeat
from tfrl.environment.summaries import LOOP_NAMES
from tfrl.networks.network import Network
from tfrl.system.imports import snake_case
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
        plan = self.plan(batch.is_replayed, train, batch.inputs.member)
        terms = self.terms_for(batch.is_replayed, train)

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

    def plan(
        self, is_replayed: bool, train: Sequence[str] | None = None, member: int | None = None
    ) -> StepPlan:
        """The partitions that a step trains, grouped by gradient clip. member: only its own."""
        side = []
        for term in self.terms_for(is_replayed, train):
            own = term.partitions if isinstance(term, BuiltInTerm) else [term_partition(term)]
            side += [[name] for name in own]
        names = list(dict.fromkeys((*SIDES, *self.own_partitions) if train is None else train))
        is_critic_fixed = is_replayed and not self._replays_critic
        sides = [k for k in names if k in SIDES and not (k == "critic" and is_critic_fixed)]
        # Each of several policies has a clip of its own.
        owners = self._network.model.owners
        trained = owners if member is None else [owners[-1], owners[member]]
        main = [[k + owner for k in sides] for owner in trained]
        # "critic" also names an algorithm's own `self.critic`, and likewise for the actor.
        own = [algorithm_partition(k) for k in names if k in self.own_partitions]
        main[-1] += [each + owner for each in own for owner in trained]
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


def term_name(term: LossTerm) -> str:
    """A term's name in logs and checkpoints. Empty for a built-in term that is not logged."""
    return term.name if is_built_in(type(term)) else term.name or snake_case(type(term).__name__)


def total_loss(
    algorithm: Algorithm,
    loss: Callable[[Any], Losses],
    terms: Sequence[LossTerm],
    minibatch: Minibatch,
) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    """The scalar to minimise, and the scalar metrics.

    Losses for each decision are averaged under the importance weights of replay. Scalars are added.
    """
    layer_losses = minibatch.network.layer_losses
    layer_losses.clear()
    figures = _losses_of(algorithm, loss, minibatch)
    logged: list[tf.Tensor] = [figures["loss"]]
    unlogged: list[tf.Tensor] = []
    # One instance of a term serves all policies, so its shapes must be the same for each.
    joint = minibatch if minibatch.inputs.member is None else minibatch.renewed(is_joint=True)
    for term in terms:
        own = _losses_of(term, term.loss, joint)
        value = own.pop("loss")
        if isinstance(term, BuiltInTerm) and not term.is_in_logged_loss:
            unlogged.append(term.weight * value)
        else:
            logged.append(term.weight * value)
        if name := term_name(term):
            own[f"{name}_loss"] = value
        for taken in own.keys() & figures.keys():
            raise ComponentError(
                f"{type(term).__name__} logs '{taken}', as the algorithm or another term does. "
                "Give it another name."
            )
        figures |= own
    if added := [each for own in layer_losses.values() for each in own]:
        logged.append(tf.add_n([tf.reduce_sum(tf.cast(x, minibatch.network.dtype)) for x in added]))
        figures.setdefault("layer_loss", logged[-1])
    layer_losses.clear()

    importance = minibatch.samples.importance
    per_decision = functools.reduce(
        tf.add, [each for each in logged if each.shape.rank] or [0 * minibatch.weights]
    )
    figures["loss"] = per_decision if importance is None else per_decision * importance
    metrics = mean_metrics(figures, minibatch)
    total = minibatch.mean(sum((each for each in unlogged if each.shape.rank), figures["loss"]))
    metrics["loss"] = sum((each for each in logged if not each.shape.rank), metrics["loss"])
    return sum((each for each in logged + unlogged if not each.shape.rank), total), metrics


def checked_metrics(
    component: Component, method: str, metrics: Mapping[Any, Any], minibatch: Minibatch
) -> dict[str, tf.Tensor]:
    """Checks a component's metrics, and casts them to the network's type: [T, B] or scalars."""
    source, checked = f"{type(component).__name__}.{method}()", {}
    for name, value in metrics.items():
        if not isinstance(name, str) or name in LOOP_NAMES:
            raise ComponentError(f"{source} cannot log under {name!r}. Choose another name.")
        try:
            # A variable is read now, before the gradient step changes it.
            tensor = checked[name] = tf.convert_to_tensor(tf.cast(value, minibatch.network.dtype))
        except (TypeError, ValueError, tf.errors.OpError):
            raise ComponentError(
                f"{source} returned {value!r:.60} as '{name}', where it needs a tensor."
            ) from None
        if tensor.shape.rank != 0 and tensor.shape != minibatch.weights.shape:
            raise ComponentError(
                f"{source} returned '{name}' with the shape {tensor.shape}. It must be a scalar, "
                f"or [T, B] with one entry for each decision, here {minibatch.weights.shape}. "
                "Sum over any further axes."
            )
    return checked


def mean_metrics(figures: dict[str, tf.Tensor], minibatch: Minibatch) -> dict[str, tf.Tensor]:
    """Averages the [T, B] metrics over the minibatch. Scalars stay as they are."""
    if not (names := [name for name, each in figures.items() if each.shape.rank]):
        return figures
    weight, stacked = minibatch.weights, tf.stack([figures[name] for name in names])
    means = tf.reduce_sum(stacked * weight, [1, 2]) / tf.maximum(tf.reduce_sum(weight), 1)
    return figures | dict(zip(names, tf.unstack(means), strict=True))


def _losses_of(
    component: Component, loss: Callable[[Any], Losses], minibatch: Minibatch
) -> dict[str, tf.Tensor]:
    method = getattr(loss, "__name__", "loss")
    with explain_user_errors(type(component), method):
        result = loss(minibatch)
    losses = result if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in losses:
        raise ComponentError(
            f"{type(component).__name__}.{method}() returned a dict without 'loss', the entry "
            "that is minimised."
        )
    return checked_metrics(component, method, losses, minibatch)
