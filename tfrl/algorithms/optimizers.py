"""A Keras optimiser for each partition, behind the gradient clip."""

import functools
import re
from typing import Any

import keras
import tensorflow as tf

from tfrl.config.schema import OptimizerConfig, TrainConfig
from tfrl.errors import UserError, one_line
from tfrl.imports import load_object
from tfrl.networks.actor_critic import ActorCritic

_ENCODER = "_encoder"
_OF_ENCODER = re.compile(r"^(?!.*/task_).*/(encoder_\d+|user)/")
_BUILT_IN: dict[str, tuple[Any, dict[str, float]]] = {
    "adam": (keras.optimizers.Adam, {"epsilon": 1e-5}),
    "adamw": (keras.optimizers.AdamW, {"epsilon": 1e-5}),
    "adamax": (keras.optimizers.Adamax, {}),
    "nadam": (keras.optimizers.Nadam, {}),
    # Keras adds RMSProp's epsilon under the root, so this is the usual 1e-5.
    "rmsprop": (keras.optimizers.RMSprop, {"rho": 0.99, "epsilon": 1e-10}),
    "sgd": (keras.optimizers.SGD, {}),
    "adagrad": (keras.optimizers.Adagrad, {}),
    "adadelta": (keras.optimizers.Adadelta, {}),
    "lion": (keras.optimizers.Lion, {}),
}


class Optimizers:
    def __init__(self, config: TrainConfig, network: ActorCritic) -> None:
        self._config = config.optimizer
        self._intrinsic_rate = config.novelty.intrinsic_learning_rate
        self._replays_critic = config.replay.train_critic_when_replaying
        self._partitions: dict[str, tuple[keras.Optimizer, slice]] = {}
        self.weights: list[keras.Variable] = []
        """What `step` takes gradients for, in order."""
        self.variables: dict[str, keras.Variable] = {}
        """The optimisers' own state."""
        members = [f"_{index}" for index in range(1, len(network.members))]
        self._owners = ["", *members, "_shared"] if members else [""]
        """Each has an actor's partition and a critic's, under a clip of their own."""
        sides = [side + owner for owner in self._owners for side in ("actor", "critic")]
        for name in (*sides, "intrinsic", "inverse"):
            own = {
                k: v
                for k, v in network.variables.items()
                if k.startswith(f"{name}/") and v.trainable
            }
            may_rest = config.optimizer.encoder_frozen_steps and name in sides
            resting = {k: v for k, v in own.items() if may_rest and _OF_ENCODER.search(k)}
            self._add(name, [v for k, v in own.items() if k not in resting])
            self._add(name + _ENCODER, list(resting.values()))

    def step(
        self, gradients: list[tf.Tensor], scheduled: tf.Tensor, is_replayed: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the norm of actor and critic before clipping, and 1 if a step was skipped.

        A partition that rests is left out, since Adam moves weights on zero gradients too.
        """
        sides = ("actor", "critic") if self._replays_critic or not is_replayed else ("actor",)
        groups = ([side + owner for side in sides] for owner in self._owners)
        norms = [self._step(names, gradients, scheduled) for names in groups if self._named(names)]
        norm = tf.norm(tf.stack(norms)) if norms[1:] else norms[0]
        is_finite = tf.math.is_finite(norm)
        if (side := "inverse" if is_replayed else "intrinsic") in self._partitions:
            is_finite &= tf.math.is_finite(self._step([side], gradients, scheduled))
        return norm, tf.cast(~is_finite, norm.dtype)

    def descend(
        self, tape: tf.GradientTape, loss: tf.Tensor, names: list[str], scheduled: tf.Tensor
    ) -> tf.Tensor:
        """Steps these partitions alone. Returns their norm, which is not finite if it did not."""
        gradients: list[tf.Tensor] = [None] * len(self.weights)
        parts = [self._partitions[name][1] for name in self._named(names)]
        sources = [[each.value for each in self.weights[part]] for part in parts]
        found = tape.gradient(loss, sources, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        for part, own in zip(parts, found, strict=True):
            gradients[part] = map(tf.convert_to_tensor, own)
        return self._step(names, gradients, scheduled)

    def step_count(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self._partitions[name][0].iterations)

    def _add(self, name: str, weights: list[keras.Variable]) -> None:
        if weights:
            optimizer, first = _make_optimizer(self._config), len(self.weights)
            optimizer.build(weights)
            self.weights += weights
            self._partitions[name] = optimizer, slice(first, len(self.weights))
            self.variables |= {
                f"optimizer/{name}/{i}": v for i, v in enumerate(optimizer.variables)
            }

    def _named(self, names: list[str]) -> list[str]:
        """With their encoders, where those are partitions of their own."""
        return [k for name in names for k in (name, name + _ENCODER) if k in self._partitions]

    def _step(
        self, names: list[str], gradients: list[tf.Tensor], scheduled: tf.Tensor
    ) -> tf.Tensor:
        """Steps these partitions under one clip, if their norm is finite. Returns that norm."""
        names, squares = self._named(names), []
        for name in names:
            own = [tf.reduce_sum(tf.square(each)) for each in gradients[self._partitions[name][1]]]
            counts = tf.cast(scheduled[-1], own[0].dtype) if name.endswith(_ENCODER) else None
            squares += own if counts is None else [tf.add_n(own) * counts]
        norm = tf.sqrt(tf.add_n(squares))

        def apply(name: str) -> None:
            optimizer, part = self._partitions[name]
            rate = self._intrinsic_rate if name == "intrinsic" else scheduled[0]
            optimizer.learning_rate = tf.cast(rate, optimizer.learning_rate.dtype)
            optimizer.apply(self._clipped(gradients[part], norm), self.weights[part])

        def apply_all() -> None:
            for name in names:
                if name.endswith(_ENCODER):
                    tf.cond(scheduled[-1] > 0, functools.partial(apply, name), lambda: None)
                else:
                    apply(name)

        is_due = tf.math.is_finite(norm)
        if len(self._owners) > 1:  # A member that owns none of the samples gets exact zeros.
            is_due &= norm > 0
        tf.cond(is_due, apply_all, lambda: None)
        return norm

    def _clipped(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> list[tf.Tensor]:
        if most := self._config.max_gradient_norm:
            factor = most / tf.maximum(norm, most)
            gradients = [each * factor for each in gradients]
        if most := self._config.max_gradient_value:
            gradients = [tf.clip_by_value(each, -most, most) for each in gradients]
        return gradients


def _make_optimizer(config: OptimizerConfig) -> keras.Optimizer:
    name = config.optimizer
    kind, arguments = _BUILT_IN.get(name.lower()) or (load_object(name, "optimizer"), {})
    if keras.Optimizer not in getattr(kind, "__mro__", ()):
        raise UserError(f"--optimizer={name} must be a subclass of keras.Optimizer.")
    if config.weight_decay or kind is keras.optimizers.AdamW:
        arguments = arguments | {"weight_decay": config.weight_decay}
    try:
        return kind(learning_rate=config.learning_rate, **arguments | config.optimizer_kwargs)
    except (TypeError, ValueError) as error:
        raise UserError(f"--optimizer_kwargs do not fit {name}. {one_line(error)}") from None
