"""The auxiliary tasks' losses on replayed sequences, as one loss term."""

from __future__ import annotations

from typing import NamedTuple

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.reanalysis import stored_rewards
from tfrl.algorithms.learning.samples import returns_of
from tfrl.algorithms.loss_term import FRESH, BuiltInTerm
from tfrl.algorithms.ops.losses import weighted_mean
from tfrl.experience.batch import ExperienceBatch
from tfrl.features.auxiliary.config import AuxiliaryConfig, task_name
from tfrl.features.auxiliary.sampler import AuxiliaryBatch, AuxiliaryBatches, kind_of
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.network import Network
from tfrl.system.lazy import tf

AUXILIARY = "auxiliary"
"""The key of the tasks among a network's extensions, and of their batches among the extras."""


class AuxiliarySteps(NamedTuple):
    """N replayed sequences of L decisions. Row L, where present, follows the last decision.

    A task is a Keras layer that turns these into a loss for each decision, [L, N].
    docs/features/auxiliary.md makes the fields public.
    """

    observation: dict[str, tf.Tensor]
    """[L + 1, N, ...] by head, as the encoders see it."""
    encoded: tf.Tensor
    """[L + 1, N, E]: from the actor's encoders."""
    features: tf.Tensor
    """[L + 1, N, F]: the policy head's input, after any recurrent core and the dense layers."""
    legal: tf.Tensor
    """Bool [L + 1, N, logits]. True where it is not known."""
    choices: tf.Tensor
    """Int32 [L, N, choices], zero-based."""
    numbers: tf.Tensor
    """[L, N, numbers], with -1 to 1 for the space's range."""
    reward: tf.Tensor
    """[L, N]: the manipulated reward."""
    terminated: tf.Tensor
    truncated: tf.Tensor
    """Bool [L, N]. After either comes the true last observation, and then padding."""
    value: tf.Tensor
    target: tf.Tensor
    """[L, N, value heads]: the critic's estimate, and its bootstrapped return, detached."""


class AuxiliaryLoss(BuiltInTerm):
    """One term for all tasks, so that those with the same kind of batch share a forward pass."""

    applies_to = (FRESH,)
    is_in_logged_loss = False

    def __init__(self, config: AuxiliaryConfig) -> None:
        self._config = config

    def loss(self, minibatch: Minibatch) -> Losses:
        network, config = minibatch.network, minibatch.inputs.config
        each = task_losses(minibatch.extras[AUXILIARY], network, config, training=True)
        names = [f"{task_name(task)}_loss" for task in self._config.auxiliary_tasks]
        figures = dict(zip(names, tf.unstack(each), strict=True))
        return figures | {"loss": tf.reduce_sum(each * self._config.weights)}


def task_losses(
    batches: AuxiliaryBatches, network: Network, config: LearningConfig, training: bool
) -> tf.Tensor:
    """Each task's unweighted loss, [tasks]; 0 for a task that has no data."""
    steps = {kind: steps_of(batches[kind], network, config, training) for kind in sorted(batches)}
    losses = []
    for name, task in network.extensions[AUXILIARY].items():
        kind = kind_of(name)
        loss = task(steps[kind], training=training)
        losses.append(weighted_mean(loss, batches[kind].stored.weight))
    return tf.stack(losses)


def steps_of(
    batch: AuxiliaryBatch, network: Network, config: LearningConfig, training: bool
) -> AuxiliarySteps:
    """Runs the network on a drawn batch, and computes the value targets that tasks may use."""
    observation, stored = batch
    trajectory, actions = stored.trajectory, network.spec.actions
    is_live = trajectory.steps > 0
    legal = tf.ones((is_live.shape[0] + 1, is_live.shape[1], actions.logit_count), tf.bool)
    if network.spec.mask_size:
        legal = tf.concat([trajectory.mask | ~is_live[..., None], legal[:1]], 0)
    # The row after an episode's end is its last observation, and only the next is a new start.
    restarts = tf.concat([tf.zeros_like(is_live[:1]), ~is_live], 0)
    (policy, value, _), activations = network.unroll(
        observation, trajectory.initial_state[0], legal, restarts, training=training
    )

    reward = stored.reward[..., None]
    if network.intrinsic:
        after = {name: each[1:] for name, each in observation.items()}
        before = {name: each[:-1] for name, each in observation.items()}
        intrinsic = tf.reshape(network.intrinsic.reward(before, after), reward.shape)
        reward = stored_rewards(stored, intrinsic * tf.cast(is_live[..., None], reward.dtype))
    distribution = ActionDistribution(actions, policy[:-1], trajectory.active)
    log_prob = distribution.log_prob(trajectory.action)
    ratio = tf.exp(tf.where(is_live, tf.minimum(log_prob - stored.log_prob, 0), 0))
    replayed = ExperienceBatch(trajectory, reward, (), log_prob, value[:-1], value[1:])
    returns = returns_of(replayed, network, config, ratio, stored.is_cut)
    target = value[:-1] + ratio[..., None] * (returns - value[:-1])
    return AuxiliarySteps(
        *activations,
        legal,
        *trajectory.action,
        stored.reward,
        trajectory.terminated,
        trajectory.truncated,
        value[:-1],
        tf.stop_gradient(target),
    )
