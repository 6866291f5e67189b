"""Gradient clipping, and a Keras optimiser for each partition (named group) of the variables."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.config.learning import OptimizerConfig
from tfrl.networks.variables import Variables, tf_variable
from tfrl.system.errors import UserError, one_line
from tfrl.system.imports import load_object
from tfrl.system.lazy import keras, tf

ACTOR_TRAINS = "actor_trains"
"""An optional schedule that multiplies the actor's learning rate."""
_ENCODER = "_encoder"
_ENCODER_VARIABLE = re.compile(r"^(actor|critic)(?!.*/task_).*/(encoder_\d+|user)/")
_BUILT_IN: dict[str, tuple[str, dict[str, float]]] = {
    "adam": ("Adam", {"epsilon": 1e-5}),
    "adamw": ("AdamW", {"epsilon": 1e-5}),
    "adamax": ("Adamax", {}),
    "nadam": ("Nadam", {}),
    # Keras adds RMSProp's epsilon under the root, so this is the usual 1e-5.
    "rmsprop": ("RMSprop", {"rho": 0.99, "epsilon": 1e-10}),
    "sgd": ("SGD", {}),
    "adagrad": ("Adagrad", {}),
    "adadelta": ("Adadelta", {}),
    "lion": ("Lion", {}),
}


class StepPlan(NamedTuple):
    """The partitions that one gradient step trains. Those of a group share a gradient clip."""

    main: list[list[str]]
    """The algorithm's groups. Their joint norm is the logged one."""
    side: list[list[str]]
    """The loss terms' groups."""


class Optimizers:
    """Applies clipped gradients, and skips steps whose gradients are not finite."""

    def __init__(
        self,
        config: OptimizerConfig,
        variables: Variables,
        learning_rates: Mapping[str, float | None],
        has_several_policies: bool,
    ) -> None:
        """A variable's partition is the first part of its name.

        learning_rates: for partitions that do not follow the scheduled rate.
        """
        self._config, self._learning_rates = config, learning_rates
        self._skips_zero_gradients = has_several_policies
        self._partitions: dict[str, tuple[keras.Optimizer, slice]] = {}
        self.weights: list[Any] = []
        """The trained variables, in the order of the gradients that `step` takes."""
        self.variables: Variables = {}
        """The optimisers' own state."""
        by_partition = collections.defaultdict(list)
        for name, variable in variables.items():
            if is_trained(variable):
                partition = name.partition("/")[0]
                if config.encoder_frozen_steps and _ENCODER_VARIABLE.search(name):
                    partition += _ENCODER
                by_partition[partition].append(variable)
        for name, weights in by_partition.items():
            optimizer, first = _make_optimizer(config), len(self.weights)
            optimizer.build(weights)
            self.weights += weights
            self._partitions[name] = optimizer, slice(first, len(self.weights))
            self.variables |= {
                f"optimizer/{name}/{i}": v for i, v in enumerate(optimizer.variables)
            }

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor, plan: StepPlan) -> list[tf.Tensor]:
        """A gradient for each of `weights`: zeros if outside the plan or unused by the loss."""
        places = range(len(self.weights))
        names = self._with_encoders([name for group in plan.main + plan.side for name in group])
        wanted = {
            i: tf_variable(self.weights[i]) for k in names for i in places[self._partitions[k][1]]
        }
        found = tape.gradient(loss, wanted)
        return [
            tf.zeros(each.shape, each.dtype)
            if found.get(i) is None
            else tf.convert_to_tensor(found[i])
            for i, each in enumerate(self.weights)
        ]

    def step(
        self,
        gradients: list[tf.Tensor],
        plan: StepPlan,
        scheduled: Scheduled,
        unless: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """Steps the plan's partitions only, since Adam moves weights even on zero gradients.

        unless: a bool. If it is true, only the metrics are computed.
        """

        def norms_after_stepping(groups: list[list[str]]) -> list[tf.Tensor]:
            present = filter(None, map(self._with_encoders, groups))
            return [self._step(names, gradients, scheduled, unless) for names in present]

        main, side = norms_after_stepping(plan.main), norms_after_stepping(plan.side)
        main = main or [tf.zeros((), self.weights[0].dtype)]  # Only a fixed critic was named.
        norm = tf.norm(tf.stack(main)) if main[1:] else main[0]
        is_finite = tf.reduce_all([tf.math.is_finite(each) for each in (norm, *side)])
        return {"gradient_norm": norm, "skipped_steps": tf.cast(~is_finite, norm.dtype)}

    def step_count(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self._partitions[name][0].iterations)

    def _with_encoders(self, names: list[str]) -> list[str]:
        """These partitions, and their encoders' where those are separate partitions."""
        return [k for name in names for k in (name, name + _ENCODER) if k in self._partitions]

    def _step(
        self,
        names: list[str],
        gradients: list[tf.Tensor],
        scheduled: Scheduled,
        unless: tf.Tensor | None,
    ) -> tf.Tensor:
        """Steps these partitions under one clip, if their norm is finite. Returns that norm."""
        squares, encoders_train = [], scheduled["encoders_train"]
        for name in names:
            own = [tf.reduce_sum(tf.square(each)) for each in gradients[self._partitions[name][1]]]
            if _is_encoder(name):
                own = [tf.add_n(own) * tf.cast(encoders_train, own[0].dtype)]
            squares += own
        norm = tf.sqrt(tf.add_n(squares))

        def apply(name: str) -> None:
            optimizer, part = self._partitions[name]
            if (rate := self._learning_rates.get(name)) is None:
                rate = scheduled["learning_rate"]
            if name.startswith("actor") and ACTOR_TRAINS in scheduled:
                rate *= scheduled[ACTOR_TRAINS]
            optimizer.learning_rate = tf.cast(rate, optimizer.learning_rate.dtype)
            optimizer.apply(self._clipped(gradients[part], norm), self.weights[part])

        def apply_all() -> None:
            for name in names:
                if _is_encoder(name):
                    tf.cond(encoders_train > 0, functools.partial(apply, name), lambda: None)
                else:
                    apply(name)

        is_due = tf.math.is_finite(norm)
        if self._skips_zero_gradients:  # A policy that owns none of the samples gets exact zeros.
            is_due &= norm > 0
        if unless is not None:
            is_due &= ~unless
        tf.cond(is_due, apply_all, lambda: None)
        return norm

    def _clipped(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> list[tf.Tensor]:
        if limit := self._config.max_gradient_norm:
            factor = limit / tf.maximum(norm, limit)
            gradients = [each * factor for each in gradients]
        if limit := self._config.max_gradient_value:
            gradients = [tf.clip_by_value(each, -limit, limit) for each in gradients]
        return gradients


def is_trained(variable: Any) -> bool:
    """Whether it is trainable and a float: TensorFlow calls integer variables trainable too."""
    return variable.trainable and tf.as_dtype(variable.dtype).is_floating


def _is_encoder(partition: str) -> bool:
    return partition.startswith(("actor", "critic")) and partition.endswith(_ENCODER)


@functools.cache
def _fused_adam() -> type[keras.Optimizer]:
    class Adam(keras.optimizers.Adam):  # Not at the top, where it would import TensorFlow.
        """Keras's, as one operation for each variable, which is quicker to trace and compile."""

        def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
            index, dtype = self._get_variable_index(variable), variable.dtype
            owned = variable, self._momentums[index], self._velocities[index]
            weight, m, v = (tf_variable(each).handle for each in owned)
            step = tf.cast(self.iterations.value, dtype) + 1
            tf.raw_ops.ResourceApplyAdam(
                var=weight,
                m=m,
                v=v,
                beta1_power=tf.cast(self.beta_1, dtype) ** step,
                beta2_power=tf.cast(self.beta_2, dtype) ** step,
                lr=tf.cast(learning_rate, dtype),
                beta1=self.beta_1,
                beta2=self.beta_2,
                epsilon=self.epsilon,
                grad=gradient,
            )

    return Adam


def _make_optimizer(config: OptimizerConfig) -> keras.Optimizer:
    name = config.optimizer
    in_keras, arguments = _BUILT_IN.get(name, ("", {}))
    kind = getattr(keras.optimizers, in_keras) if in_keras else load_object(name, "optimizer")
    if keras.Optimizer not in getattr(kind, "__mro__", ()):
        raise UserError(f"--optimizer={name} must be a subclass of keras.Optimizer.")
    if config.weight_decay or kind is keras.optimizers.AdamW:
        arguments = arguments | {"weight_decay": config.weight_decay}
    if name == "adam" and not config.optimizer_kwargs.get("amsgrad"):
        kind = _fused_adam()
    try:
        return kind(learning_rate=config.learning_rate, **arguments | config.optimizer_kwargs)
    except (TypeError, ValueError) as error:
        raise UserError(f"--optimizer_kwargs do not fit {name}. {one_line(error)}") from None
