"""An off-policy agent with a filled store, whose networks tests can set."""

import collections

import numpy as np
import tensorflow as tf
from optree import tree_map

from tests.support.rig import Rig
from tfrl.algorithms.learning.minibatch import UpdateInputs
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.algorithms.learning.transitions import Draw, TransitionMinibatch
from tfrl.algorithms.toolkit import Estimator
from tfrl.training.worker_group import WorkerGroup

SMALL_UPDATES = {
    "replay_start": 0,
    "replay_buffer_size": 2000,
    "minibatch_count": 1,
    "minibatch_size": 16,
    "normalize_observations": False,
}
CriticLosses = collections.namedtuple("CriticLosses", "losses estimates")


class Built:
    """An algorithm's `Networks`, with each estimator's layers in place of its declaration."""

    def __init__(self, declared, model):
        self._declared, self._model = declared, model

    def __getattr__(self, name):
        return self._built(getattr(self._declared, name))

    def _built(self, found):
        if isinstance(found, Estimator):
            return self._model.layers[found.name].body
        if isinstance(found, list):
            return list(map(self._built, found))
        return Built(found, self._model) if hasattr(found, "critics") else found


class QRig(Rig):
    def __init__(self, **flags):
        super().__init__(**SMALL_UPDATES | flags)
        self.store = make_store(self.config, self.spec)
        self.group = WorkerGroup(self.global_agent, self.workers, self.store)
        self.algorithm = self.global_agent.learner.algorithm
        self.model = Built(self.network.model.networks, self.network.model)
        for _ in range(2):
            self.group.receive([self.collect()])

    def update(self):
        return self.group.replay.update(self.global_agent.global_step)

    def transitions(self, noise=0):
        stored = tree_map(tf.constant, self.group.replay.draw())
        drawn = Draw.noiseless(
            stored, self.algorithm.noise_rows(self.config.settings), self.config.window
        )
        inputs = UpdateInputs(self.config, self.network, None, is_training=False)
        return TransitionMinibatch(drawn._replace(noise=drawn.noise + noise), inputs)

    def critic_losses(self, noise=0):
        """The critics' losses [B] by name, and their estimates."""
        found = self.algorithm.critic_losses(self.transitions(noise))
        return CriticLosses(*tree_map(lambda values: values[0], found))

    def actor_loss(self):
        return self.algorithm.actor_loss(self.transitions())["loss"]

    def targets_by_state(self):
        """The Q targets less the first reward, for each value of a Discrete observation."""
        batch = self.transitions()
        targets = self.algorithm.value_estimates(batch).target[0] - batch.stored.reward[0]
        found = collections.defaultdict(set)
        for state, target in zip(batch.samples.observation["observation"][0], targets, strict=True):
            found[int(state)].add(round(float(target), 3))
        return [found[state] for state in sorted(found)]


def make_constant(body, *values):
    head = body.head
    head.kernel.assign(0 * head.kernel)
    head.bias.assign(np.array(values, head.bias.dtype))
