"""Hindsight experience replay (Andrychowicz et al., 2017, arXiv:1707.01495): flags and hooks."""

from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature, Relabeler
from tfrl.config.fields import FRACTION, setting
from tfrl.environment.spec import EnvironmentSpec
from tfrl.features.hindsight.goals import check_goals, has_goals
from tfrl.features.hindsight.relabeling import GoalRelabeler
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.network import Network
from tfrl.spaces.observations import ACHIEVED, DESIRED
from tfrl.system.errors import UserError

_MAX_TRAJECTORY_LENGTH = 1000
_LEARNS_ENDINGS = (
    "There is no compute_terminated(), so --hindsight learns only from real successes whether "
    "reaching a goal ends an episode."
)


@dataclass(frozen=True)
class HindsightConfig:
    """Hindsight."""

    hindsight: bool = setting(False, "Replay steps as if aimed at goals that were reached later.")
    hindsight_probability: float = setting(
        0.8, "The chance that a step is relabelled.", FRACTION, needs="hindsight"
    )


class Hindsight(Feature):
    own: HindsightConfig
    switch = "hindsight"

    def configure(self, config: LearningConfig) -> dict[str, Any]:
        """Stores whole episodes if it can, since new goals come from the same trajectory."""
        longest = max(1, min(_MAX_TRAJECTORY_LENGTH, config.replay.replay_buffer_size - 2))
        return {"composite_length": config.replay.composite_batch_size or longest}

    def check_training(self, spec: EnvironmentSpec) -> None:
        check_goals(spec)

    def remarks(self, spec: EnvironmentSpec) -> list[str]:
        if not has_goals(spec):
            return []
        try:
            knows_endings = check_goals(spec)
        except UserError as error:
            return [str(error)]
        return [] if knows_endings else [_LEARNS_ENDINGS]

    def extend_network(self, config: LearningConfig, network: Network, make: LayerMaker) -> None:
        # Achieved goals replace desired ones, whose moments alone might clip them all.
        network.pooled_heads = ACHIEVED, DESIRED

    def relabeler(self, spec: EnvironmentSpec) -> Relabeler:
        return GoalRelabeler(self.own.hindsight_probability, spec)
