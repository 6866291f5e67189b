"""The distribution over all action heads."""

from __future__ import annotations

import math

from tfrl.networks.model import leading_sizes
from tfrl.spaces.actions import MASKED_LOGIT, Action, ActionSpec
from tfrl.system.lazy import tf

_LARGEST_SQUASHED = 1 - 1e-6
"""tanh rounds to 1, whose inverse is infinite."""
_LOG_ROOT_TAU = math.log(2 * math.pi) / 2


class ActionDistribution:
    """Independent categorical choices and Gaussian numbers, from a policy [..., P].

    If the numbers are squashed, `means`, `log_stds` and `entropy` are those before the tanh.
    """

    def __init__(
        self, actions: ActionSpec, policy: tf.Tensor, active: tf.Tensor | None = None
    ) -> None:
        """active: bool [..., choices + numbers], the parts that count; None means all."""
        self._actions, self._active = actions, active
        self.logits, self.means, self.log_stds = actions.split_policy(policy)

    def sample(self, noise: tf.Tensor) -> Action:
        """Samples as `ActionSpec.sample` does, with noise [..., logits + numbers]."""
        count = self._actions.logit_count
        own = noise[..., count : (end := count + self._actions.number_count)]
        numbers = self._squashed(self.means + tf.exp(self.log_stds) * own)
        if noise.shape[-1] > end:
            numbers = tf.where(noise[..., end:] > 0, own, numbers)
        if not count:
            return Action(tf.zeros((*numbers.shape[:-1], 0), tf.int32), numbers)
        logits = self.logits
        if self._actions.has_q_values:
            is_drawn = (noise > 0) & tf.not_equal(logits, MASKED_LOGIT)
            logits = tf.where(is_drawn, tf.zeros_like(logits), logits)
        scores = by_choice(self._actions, logits + noise[..., :count])
        return Action(tf.argmax(scores, -1, tf.int32), numbers)

    def log_prob(self, action: Action) -> tf.Tensor:
        """The action's log-probability [...], summed over its active parts."""
        parts = []
        if self._actions.choice_count:
            parts.append(self.choice_log_probs(action))
        if self._actions.form.is_squashed:
            raw = tf.atanh(tf.clip_by_value(action.numbers, -_LARGEST_SQUASHED, _LARGEST_SQUASHED))
            parts.append(self._log_density(raw) - _log_tanh_slope(raw))
        elif self._actions.number_count:
            parts.append(self._log_density(action.numbers))
        return self._sum(parts)

    def entropy(self) -> tf.Tensor:
        parts = []
        if self._actions.choice_count:
            table = self._log_table()
            parts.append(-tf.reduce_sum(tf.exp(table) * table, -1))
        if self._actions.number_count:
            parts.append(self.log_stds + (_LOG_ROOT_TAU + 0.5))
        return self._sum(parts)

    def kl_divergence(self, other: ActionDistribution) -> tf.Tensor:
        """KL(self || other), [...], summed over the active parts."""
        parts = []
        if self._actions.choice_count:
            table = self._log_table()
            parts.append(tf.reduce_sum(tf.exp(table) * (table - other._log_table()), -1))
        if self._actions.number_count:
            gap = self.log_stds - other.log_stds
            shift = (self.means - other.means) * tf.exp(-other.log_stds)
            parts.append((tf.square(shift) + tf.math.expm1(2 * gap)) / 2 - gap)
        return self._sum(parts)

    def choice_log_probs(self, action: Action) -> tf.Tensor:
        """The log-probability of each discrete choice, [..., choices]."""
        if not self._actions.choice_count:
            return self.logits
        table = self._log_table()
        is_taken = tf.equal(tf.expand_dims(action.choices, -1), tf.range(table.shape[-1]))
        return tf.reduce_sum(tf.where(is_taken, table, tf.zeros((), table.dtype)), -1)

    def distance(self, action: Action) -> tf.Tensor:
        """Half the squared distance of the probabilities and means from the action, [...]."""
        parts = [tf.square(self._squashed(self.means) - action.numbers)]
        if self._actions.choice_count:
            probabilities = tf.exp(self._log_table())
            taken = tf.one_hot(action.choices, probabilities.shape[-1], dtype=probabilities.dtype)
            parts.insert(0, tf.reduce_sum(tf.square(probabilities - taken), -1))
        return self._sum(parts) / 2

    def imitation_loss(self, shown: Action, smoothing: float = 0.0) -> tf.Tensor:
        """-log pi(a) [...] of demonstrated actions, up to a constant.

        A Gaussian's deviation gets no gradient, since a deterministic teacher would drive it to 0.
        smoothing: the share of each choice's target that is spread over its legal options.
        """
        error = (self.means - shown.numbers) * tf.exp(-tf.stop_gradient(self.log_stds))
        parts = [tf.square(error) / 2]
        if self._actions.choice_count:
            logits = by_choice(self._actions, self.logits)
            is_legal = tf.cast(logits > MASKED_LOGIT / 2, logits.dtype)
            evenly = is_legal / tf.maximum(tf.reduce_sum(is_legal, -1, keepdims=True), 1)
            taken = tf.one_hot(shown.choices, logits.shape[-1], dtype=logits.dtype) * is_legal
            target = (1 - smoothing) * taken + smoothing * evenly
            parts.insert(0, -tf.reduce_sum(target * tf.nn.log_softmax(logits), -1))
        return self._sum(parts)

    def prefers(self, action: Action) -> tf.Tensor:
        """Bool [...]: whether each active choice of the action is the likeliest option."""
        agrees = tf.argmax(by_choice(self._actions, self.logits), -1, tf.int32) == action.choices
        if self._active is not None:
            agrees |= ~self._active[..., : self._actions.choice_count]
        return tf.reduce_all(agrees, -1)

    def _squashed(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.tanh(numbers) if self._actions.form.is_squashed else numbers

    def _sum(self, parts: list[tf.Tensor]) -> tf.Tensor:
        joined = tf.concat(parts, -1)
        if self._active is not None:
            joined *= tf.cast(self._active, joined.dtype)
        return tf.reduce_sum(joined, -1)

    def _log_table(self) -> tf.Tensor:
        """Each option's log-probability, [..., choices, largest size]."""
        return tf.nn.log_softmax(by_choice(self._actions, self.logits))

    def _log_density(self, numbers: tf.Tensor) -> tf.Tensor:
        """The Gaussians' log-densities at numbers [..., numbers]."""
        return _gaussian_log_density((numbers - self.means) * tf.exp(-self.log_stds), self.log_stds)


def by_choice(actions: ActionSpec, logits: tf.Tensor) -> tf.Tensor:
    """Pads logits [..., logits] into a table [..., choices, largest size]."""
    if not actions.is_ragged:
        return tf.reshape(logits, (*leading_sizes(logits, -1), *actions.is_option.shape))
    table = tf.gather(logits, actions.option_logit, axis=-1)
    return tf.where(actions.is_option, table, tf.constant(2 * MASKED_LOGIT, logits.dtype))


def squashed_sample(
    means: tf.Tensor, log_stds: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns tanh(mean + std * noise), [..., numbers], and its log-probability [...].

    noise is standard normal. Unlike `log_prob`, this stays exact where the tanh rounds to 1.
    """
    raw = means + tf.exp(log_stds) * noise
    gaussian = _gaussian_log_density(noise, log_stds)
    return tf.tanh(raw), tf.reduce_sum(gaussian - _log_tanh_slope(raw), -1)


def _gaussian_log_density(noise: tf.Tensor, log_stds: tf.Tensor) -> tf.Tensor:
    """The log-density of mean + std * noise."""
    return -tf.square(noise) / 2 - log_stds - _LOG_ROOT_TAU


def _log_tanh_slope(raw: tf.Tensor) -> tf.Tensor:
    """log(1 - tanh(raw)^2), in a form that does not underflow."""
    return 2 * (math.log(2) - raw - tf.math.softplus(-2 * raw))
