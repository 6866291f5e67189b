"""The policy of a run that began with a table, which speaks in that table's columns."""

from typing import Any

import numpy as np

from tfrl.exporting.policy import LoadedAgent, Policy
from tfrl.spaces.columns import ColumnLayout


class ColumnPolicy(Policy):
    def __init__(self, loaded: LoadedAgent, generator: np.random.Generator) -> None:
        super().__init__(loaded, generator)
        self._layout: ColumnLayout = loaded.spec.config.columns
        self.observation_columns = self._layout.observed.names
        self.action_columns = self._layout.acted.names

    def act(
        self,
        observation: Any,
        mask: Any = None,
        *,
        greedy: bool = True,
        reward: float | None = None,
    ) -> Any:
        """For a mapping by column, returns a dict by column. For values in the columns' order,
        returns those of the action: a lone choice as it is, and otherwise as an array.
        """
        seen, acted = (
            self._layout.observed.encode(observation, self.observation_space),
            self._layout.acted,
        )
        values = acted.decode(
            super().act(seen, mask, greedy=greedy, reward=reward), self.action_space
        )
        if hasattr(observation, "keys"):
            return dict(zip(self.action_columns, values, strict=True))
        if len(values) == 1 and acted.columns[0].options:
            return values[0]
        return np.array(values, object if any(each.is_text for each in acted.columns) else None)
