"""SAC with SimbaV2's critics (Lee et al., 2025, arXiv:2502.15280), for `scores.py` to compare.

Features and weights stay on unit spheres, and Q is a categorical distribution. The actor is SAC's.
It covers vector observations, and reports no values in tests.
"""

import math

import keras
import numpy as np
import tensorflow as tf

from tfrl.algorithms.sac import SAC
from tfrl.networks.distribution import squashed_sample
from tfrl.networks.estimator import make_targets
from tfrl.networks.soft_actor_critic import SoftActorCritic

WIDTH, EXPANSION, SHIFT = 64, 4, 3.0
SUPPORT = np.linspace(-5, 5, 101, dtype=np.float32)


class Critic:
    """An embedding, one residual block and a head, in the place of an `Estimator`."""

    def __init__(self, make, input_size):
        inner = WIDTH * EXPANSION
        shapes = [(input_size + 1, WIDTH), (WIDTH, inner), (inner, WIDTH), (WIDTH, WIDTH)]
        self.kernels = [
            keras.Variable(unit(make.orthogonal()(shape), 0))
            for shape in (*shapes, (WIDTH, len(SUPPORT)))
        ]
        self.scales = [keras.Variable(np.ones(n, "float32")) for n in (WIDTH, inner, WIDTH, WIDTH)]
        self.bias = keras.Variable(np.zeros_like(SUPPORT))
        self.weights = [*self.kernels, *self.scales, self.bias]
        self.layers, self.blocks = [self], {"all": [self]}

    def logits(self, prepared, action):
        (embed, up, down, hidden, out), scales = self.kernels, self.scales
        seen = tf.concat([*prepared.heads.values(), action, SHIFT + 0 * action[:, :1]], 1)
        features = unit(unit(seen) @ embed * scales[0])
        changed = unit(tf.nn.relu(features @ up * scales[1]) @ down)
        share = 0.5 + (scales[2] - 1) / math.sqrt(WIDTH)
        features = unit(features + share * (changed - features))
        return features @ hidden * scales[3] @ out + self.bias

    def __call__(self, prepared, action):
        return tf.nn.softmax(self.logits(prepared, action)) @ SUPPORT[:, None]


def unit(values, axis=1):
    return tf.math.l2_normalize(values, axis)


class Model(SoftActorCritic):
    def __init__(self, parts):
        super().__init__(parts, "none", has_targets=False)
        size = sum(each.shape[0] for each in parts.inputs.values())
        critics = [Critic(parts.make, size + parts.spec.actions.number_count) for _ in range(4)]
        self.critics, self.targets = critics[:2], critics[2:]
        self.target_pairs = make_targets(self.targets, self.critics)

    def in_numpy(self, critic):
        actor = super().in_numpy(critic=False)

        def act(inputs, *others):
            policy, _, state = actor(inputs, *others)
            return [policy, 0 * policy[:, :1], state]

        return act


class Simba(SAC):
    @classmethod
    def make_model(cls, config, parts):
        return Model(parts)

    def update(self, batch):
        metrics = super().update(batch)
        for kernel in (each for critic in self._model.critics for each in critic.kernels):
            kernel.assign(unit(kernel, 0))
        return metrics

    def _critic_losses(self, minibatch, training):
        """Cross-entropy towards the lower target critic's distribution, shifted and projected."""
        model, network, transition = self._model, minibatch.network, minibatch.n_step
        later = network.prepare(transition.observation)
        action, log_prob = squashed_sample(*model.gaussian(later), minibatch.noise[0])
        first, second = (tf.nn.softmax(each.logits(later, action)) for each in model.targets)
        lower = tf.where(first @ SUPPORT[:, None] < second @ SUPPORT[:, None], first, second)
        soft = SUPPORT - tf.exp(self.log_temperature) * log_prob[:, None]
        atoms = tf.clip_by_value(
            transition.reward[:, None] + transition.discount[:, None] * soft, -5, 5
        )
        # Each atom's probability is shared between its two neighbours on the support.
        place = (atoms + 5) * (len(SUPPORT) - 1) / 10
        below, rows = tf.minimum(tf.floor(place), len(SUPPORT) - 2), lower.shape[0]
        index = tf.cast(below, tf.int32) + len(SUPPORT) * tf.range(rows)[:, None]
        shares = tf.stack([lower * (1 + below - place), lower * (place - below)])
        flat = tf.math.unsorted_segment_sum(
            shares, tf.stack([index, index + 1]), rows * len(SUPPORT)
        )
        target = tf.stop_gradient(tf.reshape(flat, lower.shape))

        now, taken = network.prepare(minibatch.samples.observation), minibatch.actions.numbers[0]
        logits = [each.logits(now, taken) for each in model.critics]
        loss = sum(-tf.reduce_sum(target * tf.nn.log_softmax(each), 1) for each in logits)
        value, mean = (tf.reduce_sum(p * SUPPORT, 1) for p in (tf.nn.softmax(logits[0]), target))
        estimates = self._estimates(minibatch, value, mean, tf.abs(value - mean))
        return {"value_loss": loss[None]}, estimates
