"""What an auxiliary task learns from. docs/features/auxiliary.md makes these fields public."""

from __future__ import annotations

from typing import NamedTuple

from tfrl.system.lazy import tf


class AuxiliarySteps(NamedTuple):
    """N replayed sequences of L decisions. Row L, where present, follows the last decision."""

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
