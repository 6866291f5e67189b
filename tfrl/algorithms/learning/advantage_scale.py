"""The running standard deviation behind --advantage_scale=running."""

from __future__ import annotations

from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.ops.losses import weighted_variance
from tfrl.networks.network import Network
from tfrl.system.lazy import keras, tf

_DECAY = 0.95
"""For each update, so the deviation remembers about twenty."""


class RunningAdvantageScale:
    """Each policy's deviation of advantages, over the recent updates.

    Divided by its own deviation, a minibatch with a rare large reward would count no more than one
    without it, and the policy would follow the usual outcome rather than the mean.
    """

    def __init__(self, network: Network) -> None:
        shape = len(network.model.owners), 2
        self.sums = keras.Variable("zeros", shape, network.dtype, trainable=False)
        """For each policy: the decayed count of samples, and of their squared deviations."""

    def applied_to(self, batch: Minibatch) -> Minibatch:
        """Counts a big batch in, and returns it with the deviations that its parts divide by."""
        advantage, rows = batch.advantages_over(batch.old_values), []
        for weight in batch.advantage_weights:
            count = tf.reduce_sum(weight)
            rows.append(tf.stack([count, count * weighted_variance(advantage, weight)]))
        new = tf.pad(tf.stack(rows), [[0, self.sums.shape[0] - len(rows)], [0, 0]])
        # A batch that is not finite is skipped, and must not spoil the later ones.
        sums = tf.where(tf.reduce_all(tf.math.is_finite(new)), _DECAY * self.sums + new, self.sums)
        self.sums.assign(sums)
        stds = tf.unstack(tf.sqrt(tf.math.divide_no_nan(sums[:, 1], sums[:, 0])))[: len(rows)]
        return Minibatch(batch.samples, batch.inputs._replace(advantage_stds=stds), batch.extras)
