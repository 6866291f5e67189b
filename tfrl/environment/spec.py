"""What the rest of tfrl knows of an environment."""

from dataclasses import dataclass

from tfrl.config.schema import EnvironmentConfig
from tfrl.environment.actions import ActionSpec
from tfrl.environment.observations import ObservationSpec


@dataclass(frozen=True)
class EnvironmentSpec:
    config: EnvironmentConfig
    training: bool
    """Which split a data-set environment serves."""
    observations: ObservationSpec
    actions: ActionSpec
    mask_source: str | None = None
    dataset_size: int | None = None
    step_limit: int | None = None
    frames_per_second: float | None = None
    is_graph_world: bool = False

    @property
    def mask_size(self) -> int:
        return self.actions.logit_count if self.mask_source else 0
