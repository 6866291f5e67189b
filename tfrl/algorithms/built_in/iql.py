"""Implicit Q-learning (Kostrikov et al., 2022, arXiv:2110.06169).

No network is ever asked about an action that was not logged, so it suits any action space.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in.q_learner import LOG_DEFAULTS, CriticLosses, QLearner
from tfrl.algorithms.toolkit import Losses, Settings, TransitionMinibatch, View, tf

_LARGEST_WEIGHT = 100.0
_LOG_STD = -1.5
"""Of sampled numbers, which only fine-tuning explores with."""


class ImplicitNetworks(toolkit.Networks):
    description = "an actor, a value critic and twin Q critics"

    def __init__(self, make: toolkit.NetworkMaker) -> None:
        self.actions = actions = make.actions
        size = actions.logit_count + actions.number_count
        self.actor = make.estimator("actor/policy", size, gain=0.01)
        self.state_value = make.estimator("critic/v", 1)
        self.critics = [make.estimator(f"critic/q_{i}", 1, action_size=size) for i in range(2)]
        self.targets = [make.target(each) for each in self.critics]

    def policy(self, view: View) -> Any:
        output = self.actor(view)
        if not self.actions.number_count:
            return output
        log_stds = view.ops.zeros_like(output[:, self.actions.logit_count :]) + _LOG_STD
        return view.ops.concat([output, log_stds], 1)

    def value(self, view: View, policy: Any) -> Any:
        return self.state_value(view)


class IQL(QLearner):
    """V is an upper expectile of the logged actions' Q, and the actor clones those above it."""

    defaults: ClassVar[Mapping[str, Any]] = LOG_DEFAULTS
    offline = True
    network_type = ImplicitNetworks
    flag_groups = ("iql", "targets")

    def update(self, batch: Any) -> dict[str, tf.Tensor]:
        """One step for all networks, since their losses share no weights."""
        metrics = self.step_critics(batch, train=None)
        self.step_targets(batch)
        return metrics

    def critic_losses(self, batch: TransitionMinibatch) -> CriticLosses:
        networks, now, (reward, discount, later) = batch.networks, batch.view, batch.n_step
        sizes, (choices, numbers) = networks.actions.choice_sizes, batch.taken
        options = [tf.one_hot(choices[:, i], n, dtype=reward.dtype) for i, n in enumerate(sizes)]
        taken = tf.concat([*options, numbers], 1)

        min_q = tf.stop_gradient(tf.minimum(*(each(now, taken) for each in networks.targets)))
        advantage, expectile = (min_q - networks.state_value(now))[:, 0], self.settings["expectile"]
        side = tf.abs(expectile - tf.cast(advantage < 0, advantage.dtype))

        target = tf.stop_gradient(reward + discount * networks.state_value(later)[:, 0])
        errors = tf.concat([each(now, taken) for each in networks.critics], 1) - target[:, None]
        losses = {
            "value_loss": tf.reduce_sum(tf.square(errors), 1)[None],
            "expectile_loss": (side * tf.square(advantage))[None],
            "policy_loss": self.actor_loss(batch, tf.stop_gradient(advantage)[None]),
        }
        error = tf.reduce_mean(tf.abs(errors), 1)
        return losses, batch.estimates_for(errors[:, 0] + target, target, error)

    def actor_loss(self, batch: TransitionMinibatch, advantage: tf.Tensor) -> Losses:
        """advantage [1, B]. It counts in its own deviations, so the rewards' unit has no say."""
        centred = advantage - batch.mean(advantage)
        standard = tf.math.divide_no_nan(centred, tf.sqrt(batch.mean(tf.square(centred))))
        exponent = self.settings["advantage_exponent"] * standard
        weight = tf.exp(tf.minimum(exponent, math.log(_LARGEST_WEIGHT)))
        weight = tf.math.divide_no_nan(weight, batch.mean(weight))
        return weight * batch.policy.imitation_loss(batch.actions)

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        return {"gae_lambda": "algorithm=ppo", "policy_delay": "algorithm=td3_bc"}
