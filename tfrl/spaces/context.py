"""The context: the last action and reward, and which member of an ensemble is acting.

It is stored as an extra observation head, so batches, replay and traces need no code for it.
Its columns are the history (the action, then the reward), then the member and the switching state.
`ops` is NumPy or TensorFlow, and arrays are [B, ...] of one float type.
"""

from typing import Any

import numpy as np

from tfrl.config.environment import RepeatSwitching
from tfrl.spaces.actions import ActionSpec, CategoricalHead
from tfrl.spaces.nesting import pick
from tfrl.spaces.observations import Observation

CONTEXT = "#context"
MEMORY = "#memory"
"""[..., S]: the acting agent's recurrent state, where several agents share a batch's column."""


class Context:
    """Reads and updates context arrays [B, size]. The size is 0 without history or an ensemble."""

    def __init__(
        self,
        actions: ActionSpec,
        dtype: str,
        has_history: bool,
        repeats: tuple[int, ...],
        switching: RepeatSwitching | None,
    ) -> None:
        self._actions, self._repeats, self._switching = actions, repeats, switching
        self._action_size = actions.logit_count + actions.number_count if has_history else 0
        self.history_size = self._action_size + 1 if has_history else 0
        self.has_members = switching is not None
        self.size = self.history_size + (1 + switching.state_size if switching else 0)
        self.first = np.zeros(self.size, dtype)
        """The context at an episode's start."""
        if switching:  # The member with the longest repeat begins.
            self.first[self.history_size] = len(repeats) - 1

    def add_to(self, observation: Observation, context: Any) -> Observation:
        """The observation with the context as an extra head, if there is any context."""
        return observation | {CONTEXT: context} if self.size else observation

    def history(self, context: Any) -> Any:
        return context[..., : self.history_size]

    def member(self, context: Any) -> Any:
        """The acting member's index, as a float [..., 1]."""
        return context[..., self.history_size : self.history_size + 1]

    def repeat(self, observation: Observation) -> int:
        """The acting member's action repeat, for one unbatched NumPy observation."""
        member = int(observation[CONTEXT][self.history_size]) if self.has_members else 0
        return self._repeats[member]

    def has_switched(self, before: Any, after: Any) -> Any:
        """Whether the acting member differs between two contexts: bool [B]."""
        return (self.member(before) != self.member(after))[:, 0]

    def with_previous_member(self, after: Any, before: Any, ops: Any) -> Any:
        """`after` with the member of `before`, whose own value must bootstrap its steps."""
        if not self.has_members:
            return after
        rest = after[..., self.history_size + 1 :]
        return ops.concat([self.history(after), self.member(before), rest], axis=-1)

    def with_action(self, context: Any, heads: list[Any], ops: Any) -> Any:
        """Records an action. heads: [B, entries] for each, as the environment received them."""
        if not self.history_size:
            return context
        parts, one = [], ops.ones_like(context[:, :1])
        for head, values in zip(self._actions.heads, heads, strict=True):
            if not isinstance(head, CategoricalHead):
                scale = 1 / np.maximum(head.radius, 1e-9)
                parts.append((values - self._typed(head.centre)) * self._typed(scale))
                continue
            for entry, (start, size) in enumerate(zip(head.start, head.sizes, strict=True)):
                is_taken = values[:, entry : entry + 1] == self._typed(start + np.arange(size))
                parts.append(ops.where(is_taken, one, ops.zeros_like(one)))
        return ops.concat([*parts, context[:, self._action_size :]], axis=1)

    def with_reward(self, context: Any, reward: Any, ops: Any) -> Any:
        """Records a decision's raw reward [B, 1], squashed to -1..1, and steps the switching."""
        parts = []
        if self.history_size:
            parts += [context[:, : self._action_size], reward / (1 + ops.abs(reward))]
        if switching := self._switching:
            member, *state = (context[:, i : i + 1] for i in range(self.history_size, self.size))
            parts += switching.step(member, state, reward, ops)
        return ops.concat(parts, axis=1)

    def after(self, context: np.ndarray, decoded: Any, reward: Any) -> np.ndarray:
        """The context after a decision, in NumPy. decoded: the action, nested like its space."""
        count, dtype = len(context), context.dtype
        heads = [
            np.reshape(pick(decoded, head.path), (count, -1)).astype(dtype)
            for head in self._actions.heads
        ]
        reward = np.reshape(reward, (count, 1)).astype(dtype)
        return self.with_reward(self.with_action(context, heads, np), reward, np)

    def _typed(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.first.dtype)
