"""Value targets. Tensors are time-major, [T, B, R], and broadcast against each other.

Termination zeroes the bootstrap. Truncation and the batch's end bootstrap from the true next
observation. No window crosses an episode's end.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tfrl.system.lazy import tf


class Transitions(NamedTuple):
    """The per-step terms from which every kind of return is computed."""

    reward: tf.Tensor
    discount: tf.Tensor
    """gamma^j after j environment steps, and 0 after termination."""
    value: tf.Tensor
    next_value: tf.Tensor
    continues: tf.Tensor
    """1 where the following row belongs to the same return, otherwise 0."""


def transitions(
    reward: tf.Tensor,
    discount: tf.Tensor,
    value: tf.Tensor,
    final_value: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
) -> Transitions:
    """Builds `Transitions` from [T, B, R] tensors, of which the two endings are bool. final_value
    is read where truncated and in the last row.
    """
    is_cut = tf.concat([(terminated | truncated)[:-1], tf.ones_like(terminated[-1:])], axis=0)
    return Transitions(
        reward,
        discount * tf.cast(~terminated, value.dtype),
        value,
        tf.where(is_cut, final_value, _shifted(value, 1)),
        tf.cast(~is_cut, value.dtype),
    )


def lambda_returns(steps: Transitions, trace_decay: tf.Tensor | float) -> tf.Tensor:
    """V_t + A_t, where A_t = delta_t + gamma lambda A_{t+1}: GAE's target.

    With lambda = 1 this is the bootstrapped reward-to-go.
    """
    advantage = steps.reward + steps.discount * steps.next_value - steps.value
    decay = steps.discount * trace_decay * steps.continues
    # A scan by doubling: log T array operations rather than a loop over T.
    span = 1
    while span < advantage.shape[0]:
        advantage += decay * _shifted(advantage, span)
        decay *= _shifted(decay, span)
        span *= 2
    return steps.value + advantage


def n_step_returns(steps: Transitions, n: int) -> tf.Tensor:
    """sum_{k<n} gamma^k r_{t+k} + gamma^n V_{t+n}, with n shortened wherever the rows are cut."""

    def lengthen(returns: tf.Tensor) -> tuple[tf.Tensor]:
        following = steps.next_value + steps.continues * (_shifted(returns, 1) - steps.next_value)
        return (steps.reward + steps.discount * following,)

    longest = min(n, steps.value.shape[0])
    return tf.while_loop(lambda _: True, lengthen, (steps.value,), maximum_iterations=longest)[0]


def off_policy(steps: Transitions, ratio: tf.Tensor) -> Transitions:
    """Applies V-trace, for ratios such as min(1, pi / mu). The result's returns are V_t + A_t.

    v_t - V_t = ratio_t A_t, so A_t = delta_t + gamma lambda ratio_{t+1} A_{t+1}.
    """
    return steps._replace(continues=steps.continues * _shifted(ratio, 1))


def limited_ratios(log_ratio: tf.Tensor, limit: float) -> tf.Tensor:
    """pi / mu [T, B], lowered where a product of consecutive ones would pass the limit.

    A limit of 1 gives V-trace's min(1, pi / mu). Those average below 1, so each step shortens the
    return, and a critic that is still wrong decides the advantages.
    """

    def largest_product(before: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.maximum(before, 0) + own, math.log(limit))

    start = tf.zeros_like(log_ratio[0])
    products = tf.scan(largest_product, log_ratio, start)
    return tf.exp(products - tf.maximum(tf.concat([start[None], products[:-1]], 0), 0))


def _shifted(values: tf.Tensor, rows: int) -> tf.Tensor:
    """Row t holds row t + rows, and zeros past the end."""
    return tf.concat([values[rows:], tf.zeros_like(values[:rows])], axis=0)
