"""The distribution over all action heads."""

import tensorflow as tf
import tensorflow_probability as tfp

from tfrl.environment.actions import MASKED_LOGIT, Action, ActionSpec


class ActionDistribution:
    """Independent categorical choices and Gaussian numbers, from a policy [..., P]."""

    def __init__(self, actions: ActionSpec, policy: tf.Tensor) -> None:
        self._actions = actions
        self._logits, self._means, self._log_stds = actions.split_policy(policy)

    def sample(self, noise: tf.Tensor) -> Action:
        """As `ActionSpec.sample`; noise [..., logits + numbers]."""
        count = self._actions.logit_count
        numbers = self._means + tf.exp(self._log_stds) * noise[..., count:]
        if not count:
            return Action(tf.zeros((*numbers.shape[:-1], 0), tf.int32), numbers)
        scores = self._table(self._logits + noise[..., :count])
        return Action(tf.argmax(scores, -1, tf.int32), numbers)

    def log_prob(self, action: Action, active: tf.Tensor) -> tf.Tensor:
        """[...], summed over the parts that are active: bool [..., choices + numbers]."""
        parts = []
        if self._actions.choice_count:
            parts.append(self._categorical().log_prob(action.choices))
        if self._actions.number_count:
            parts.append(self._gaussian().log_prob(action.numbers))
        return _sum_active(parts, active)

    def entropy(self, active: tf.Tensor) -> tf.Tensor:
        parts = []
        if self._actions.choice_count:
            parts.append(self._categorical().entropy())
        if self._actions.number_count:
            parts.append(self._gaussian().entropy())
        return _sum_active(parts, active)

    def choice_log_probs(self, action: Action) -> tf.Tensor:
        """[..., choices]"""
        if not self._actions.choice_count:
            return self._logits
        return self._categorical().log_prob(action.choices)

    def distance(self, action: Action, active: tf.Tensor) -> tf.Tensor:
        """[...]: half the squared distance of probabilities and means from the action."""
        parts = [tf.square(self._means - action.numbers)]
        if self._actions.choice_count:
            shares = self._categorical().probs_parameter()
            taken = tf.one_hot(action.choices, shares.shape[-1], dtype=shares.dtype)
            parts.insert(0, tf.reduce_sum(tf.square(shares - taken), -1))
        return _sum_active(parts, active) / 2

    def _categorical(self) -> tfp.distributions.Categorical:
        return tfp.distributions.Categorical(self._table(self._logits))

    def _gaussian(self) -> tfp.distributions.Normal:
        return tfp.distributions.Normal(self._means, tf.exp(self._log_stds))

    def _table(self, logits: tf.Tensor) -> tf.Tensor:
        """[..., logits] to [..., choices, largest size]."""
        actions = self._actions
        if not actions.is_ragged:
            return tf.reshape(logits, (*logits.shape[:-1], *actions.is_option.shape))
        table = tf.gather(logits, actions.option_logit, axis=-1)
        return tf.where(actions.is_option, table, tf.constant(2 * MASKED_LOGIT, logits.dtype))


def _sum_active(parts: list[tf.Tensor], active: tf.Tensor) -> tf.Tensor:
    joined = tf.concat(parts, -1)
    return tf.reduce_sum(joined * tf.cast(active, joined.dtype), -1)
