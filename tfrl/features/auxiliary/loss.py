"""What the auxiliary tasks draw from the replay store, and their losses on it as one term."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.reanalysis import stored_rewards
from tfrl.algorithms.learning.samples import returns_of
from tfrl.algorithms.loss_term import BuiltInTerm
from tfrl.algorithms.ops.losses import weighted_mean
from tfrl.experience.batch import ExperienceBatch, Sequences, concatenate
from tfrl.experience.replay.store import ReplayStore
from tfrl.features.auxiliary.config import AuxiliaryConfig, task_name
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.network import Network
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf

AUXILIARY = "auxiliary"
"""The key of the tasks among a network's extensions, and of their batches among the extras."""


EVEN, SKEWED = "even", "skewed"
SKEWED_LENGTH = 3


class AuxiliaryBatch(NamedTuple):
    """N sequences that were drawn for the auxiliary tasks."""

    observation: Observation
    """[L + 1, N, ...]"""
    stored: Sequences
    """The sequences without their observations. All weights are 0 if the store had none to draw."""


AuxiliaryBatches = dict[str, AuxiliaryBatch]
"""Batches by kind of draw. An update's gradient steps take equal shares of the sequences."""


def kind_of(task: str) -> str:
    """The kind of draw for a task. Skewed ones overstate rewards, so no other task uses them."""
    return SKEWED if task == "reward_prediction" else EVEN


def draw_batches(
    store: ReplayStore,
    config: AuxiliaryConfig,
    sequence_length: int,
    gradient_steps: int,
    generator: np.random.Generator,
    held_out: bool = False,
) -> AuxiliaryBatches:
    """Draws one update's sequences for each kind of draw that the tasks need."""
    batches, decisions = {}, config.auxiliary_batch_size
    for kind in sorted(set(map(kind_of, config.auxiliary_tasks))):
        if kind == SKEWED:
            length, count = SKEWED_LENGTH, gradient_steps * 2 * -(-decisions // (2 * SKEWED_LENGTH))
            drawn = store.draw_skewed(count, length, generator, held_out)
        else:
            length = sequence_length
            count = gradient_steps * -(-decisions // length)
            drawn = store.draw_uniformly(count, length, generator, held_out=held_out)
        batches[kind] = _auxiliary_batch(drawn or store.blank(count, length))
    return batches


def _auxiliary_batch(stored: Sequences) -> AuxiliaryBatch:
    trajectory = stored.trajectory
    last = tree_map(lambda values: values[-1:], trajectory.final_observation)
    bare = trajectory._replace(observation={}, final_observation={}, following_observation={})
    return AuxiliaryBatch(
        concatenate([trajectory.observation, last], 0), stored._replace(trajectory=bare)
    )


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

    is_in_logged_loss = False

    def __init__(self, config: AuxiliaryConfig, source: str) -> None:
        self._config, self.applies_to = config, (source,)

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
