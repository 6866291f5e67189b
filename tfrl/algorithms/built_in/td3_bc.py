"""TD3+BC (Fujimoto and Gu, 2021, arXiv:2106.06860), with the layer-normalised critics of ReBRAC
(Tarasov et al., 2023, arXiv:2305.09836).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms.built_in.q_learner import LOG_DEFAULTS
from tfrl.algorithms.built_in.td3 import TD3, DeterministicNetworks
from tfrl.algorithms.toolkit import Losses, TransitionMinibatch, tf


class NormalizedNetworks(DeterministicNetworks):
    """The normalisation bounds Q at actions that the log does not hold."""

    critic_normalization = "layer"


class TD3BC(TD3):
    """TD3 whose actor also stays near the logged actions."""

    defaults: ClassVar[Mapping[str, Any]] = {**TD3.defaults, **LOG_DEFAULTS}
    offline = True
    network_type = NormalizedNetworks
    flag_groups = ("td3", "td3_bc", "targets")

    def actor_loss(self, batch: TransitionMinibatch) -> Losses:
        now, q_values, distances = batch.view, [], []
        for group in batch.networks.groups:
            action = tf.tanh(group.actor(now))
            q_values.append(self.weighted_q(group, now, action))
            distances.append(action - tf.gather(batch.taken.numbers, group.numbers, axis=1))
        q_value, distance = tf.add_n(q_values), tf.square(tf.concat(distances, 1))
        size = tf.stop_gradient(batch.mean(tf.abs(q_value)))
        gain = self.settings["q_coefficient"] * tf.math.divide_no_nan(batch.mean(q_value), size)
        cloning_loss = batch.mean(tf.reduce_mean(distance, 1))
        return {"loss": cloning_loss - gain, "policy_loss": -gain, "cloning_loss": cloning_loss}
