"""Adds an algorithm's loss and its loss terms up, and checks what each of them returned."""

from __future__ import annotations

import functools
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
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.loss_term import BuiltInTerm, LossTerm
from tfrl.environment.summaries import LOOP_NAMES
from tfrl.system.imports import snake_case
from tfrl.system.lazy import tf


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
    for term in terms:
        own = _losses_of(term, term.loss, minibatch)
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
