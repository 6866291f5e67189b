"""An off-policy agent with a filled store, whose networks tests can set."""

import collections

import numpy as np
import tensorflow as tf
from optree import tree_map

from tests.support.rig import Rig
from tfrl.algorithms.learning.minibatch import TransitionMinibatch, UpdateInputs
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.training.worker_group import WorkerGroup

SMALL_UPDATES = {
    "replay_start": 0,
    "replay_buffer_size": 2000,
    "minibatch_count": 1,
    "minibatch_size": 16,
    "normalize_observations": False,
}
CriticLosses = collections.namedtuple("CriticLosses", "losses estimates")


class QRig(Rig):
    def __init__(self, **flags):
        super().__init__(**SMALL_UPDATES | flags)
        self.store = make_store(self.config, self.spec)
        self.group = WorkerGroup(self.global_agent, self.workers, self.store)
        self.algorithm, self.model = self.global_agent.learner.algorithm, self.network.model
        for _ in range(2):
            self.group.receive([self.collect()])

    def update(self):
        return self.group.replay.update(self.global_agent.global_step)

    def transitions(self, noise=0):
        stored = tree_map(tf.constant, self.group.replay.draw())
        rows = self.algorithm.noise_rows(self.config.returns)
        shape = rows, *stored.trajectory.action.numbers.shape[1:]
        inputs = UpdateInputs(self.config, self.network, None)
        ones = tf.ones_like(stored.reward[:1])
        return TransitionMinibatch(stored, ones, tf.zeros(shape, ones.dtype) + noise, inputs)

    def critic_losses(self, noise=0):
        """The critics' losses [B] by name, and their estimates."""
        found = self.algorithm._critic_losses(self.transitions(noise), False)
        return CriticLosses(*tree_map(lambda values: values[0], found))

    def actor_loss(self):
        return self.algorithm._actor_loss(self.transitions())["loss"]

    def targets_by_state(self):
        """The Q targets less the first reward, for each value of a Discrete observation."""
        batch = self.transitions()
        targets = self.algorithm.value_estimates(batch).target[0] - batch.stored.reward[0]
        found = collections.defaultdict(set)
        for state, target in zip(batch.samples.observation["observation"][0], targets, strict=True):
            found[int(state)].add(round(float(target), 3))
        return [found[state] for state in sorted(found)]


def make_constant(estimator, *values):
    head = estimator.layers[-1]
    head.kernel.assign(0 * head.kernel)
    head.bias.assign(np.array(values, head.bias.dtype))
