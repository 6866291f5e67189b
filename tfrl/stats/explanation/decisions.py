"""Puts every kind of policy on one scale, so that changes of a decision can be compared."""

import numpy as np

from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec


class Decisions:
    """Reads policies as probabilities of options, and as mean numbers between -1 and 1."""

    def __init__(self, actions: ActionSpec, policy: np.ndarray) -> None:
        """policy [N, P]: an episode's. The spread of its Q-values says which gaps are large."""
        self._actions, self._temperature = actions, 1.0
        if actions.has_q_values:
            legal = np.ma.masked_equal(policy[:, : actions.logit_count], MASKED_LOGIT)
            self._temperature = float(legal.std(1).mean()) or 1.0
        self._reach = np.full(actions.number_count, np.inf)
        self._reach[actions.bounded_numbers] = 1
        numbers = actions.logit_count + np.arange(actions.number_count)
        self._starts = np.concatenate([actions.choice_offsets, numbers]).astype(int)

    def of(self, policy: np.ndarray) -> np.ndarray:
        """[N, logits + numbers], from policy [N, P]."""
        actions = self._actions
        logits, means, _ = actions.split_policy(policy.astype(float))
        means = np.tanh(means) if actions.form.is_squashed else means
        if actions.choice_count:
            starts, sizes = actions.choice_offsets, actions.choice_sizes
            peaks = np.maximum.reduceat(logits, starts, 1).repeat(sizes, 1)
            weights = np.exp((logits - peaks) / self._temperature)
            logits = weights / np.add.reduceat(weights, starts, 1).repeat(sizes, 1)
        return np.concatenate([logits, np.clip(means, -self._reach, self._reach)], axis=1)

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[..., choices + numbers]: the share of each choice's probability that has moved, and of
        each number's range.
        """
        return np.add.reduceat(np.abs(first - second), self._starts, -1) / 2

    def component(self, decisions: np.ndarray, index: int) -> np.ndarray:
        """The columns of one choice or number, out of [N, logits + numbers]."""
        return np.split(decisions, self._starts[1:], axis=1)[index]
