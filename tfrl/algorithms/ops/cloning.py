"""The loss of behaviour cloning."""

from __future__ import annotations

from tfrl.networks.distribution import ActionDistribution, by_choice
from tfrl.spaces.actions import MASKED_LOGIT, Action, ActionSpec
from tfrl.system.lazy import tf


def cloning_loss(
    actions: ActionSpec,
    policy: ActionDistribution,
    shown: Action,
    active: tf.Tensor,
    smoothing: float,
) -> tf.Tensor:
    """-log pi(a) [...] of the demonstrated actions, up to a constant. active [..., components].

    A Gaussian's deviation gets no gradient, since a deterministic teacher would drive it to 0.
    smoothing: the share of each choice's target that is spread over its legal options.
    """
    error = (policy.means - shown.numbers) * tf.exp(-tf.stop_gradient(policy.log_stds))
    parts = [tf.square(error) / 2]
    if actions.choice_count:
        logits = by_choice(actions, policy.logits)
        is_legal = tf.cast(logits > MASKED_LOGIT / 2, logits.dtype)
        evenly = is_legal / tf.maximum(tf.reduce_sum(is_legal, -1, keepdims=True), 1)
        taken = tf.one_hot(shown.choices, logits.shape[-1], dtype=logits.dtype) * is_legal
        target = (1 - smoothing) * taken + smoothing * evenly
        parts.insert(0, -tf.reduce_sum(target * tf.nn.log_softmax(logits), -1))
    losses = tf.concat(parts, -1)
    return tf.reduce_sum(losses * tf.cast(active, losses.dtype), -1)


def agreement(actions: ActionSpec, policy: ActionDistribution, shown: Action) -> tf.Tensor:
    """Bool [...]: whether every likeliest choice is the demonstrated one."""
    likeliest = tf.argmax(by_choice(actions, policy.logits), -1, tf.int32)
    return tf.reduce_all(tf.equal(likeliest, shown.choices), -1)
