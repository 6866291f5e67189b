"""Which episodes an evaluation plays, and in which environment.

An episode has its own seed and noise, and always takes the same row of the network's batch, whose
width is fixed. So its result depends neither on the threads nor on the open environments.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from tfrl.config.outputs import CheckpointConfig
from tfrl.environment.episodes import TRACE_BYTES, EpisodePlan, EpisodeSource, NextEpisode
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.test_log import TestSettings
from tfrl.system import seeds

_MAX_HASHES_TRIED = 200_000


@dataclass(frozen=True)
class EvalPlan:
    episodes: EpisodePlan
    episode_count: int
    greedy: bool
    step_cap: int | None
    global_step: int
    environment: dict[str, Any] = field(default_factory=dict)
    """A test's `env_type`, `env_kwargs` and `opponent`."""

    @property
    def settings(self) -> dict[str, Any]:
        """What a replay of its episodes must be given, in the form of a test's settings."""
        own = {"greedy": self.greedy, "episode_step_cap": self.step_cap}
        return own | {"seed": self.episodes.run_seed} | self.environment

    def seed_of(self, number: int) -> int:
        return self.episodes.start(number).seed


def plan_of_validation(
    spec: EnvironmentSpec, config: CheckpointConfig, seed: int, global_step: int
) -> EvalPlan:
    count = config.validation_episode_count or CheckpointConfig.validation_episode_count
    episodes = EpisodePlan(seed, seeds.Purpose.VALIDATION, spec.items)
    return EvalPlan(episodes, count, config.greedy, config.episode_step_cap, global_step)


def plan_of_test(spec: EnvironmentSpec, settings: TestSettings, global_step: int) -> EvalPlan:
    episodes = EpisodePlan(settings.seed, seeds.Purpose.TEST, spec.items)
    environment = {name: getattr(settings, name) for name in ("env_type", "env_kwargs", "opponent")}
    count, cap = settings.episode_count, settings.episode_step_cap
    return EvalPlan(episodes, count, settings.greedy, cap, global_step, environment)


def batch_width(spec: EnvironmentSpec) -> int:
    """The fixed width of the network's batch in evaluations. Large observations get a small one."""
    return 16 if spec.observations.bytes_per_step * 16_000 < TRACE_BYTES else 4


@dataclass(frozen=True)
class EvalEpisodes(EpisodeSource):
    """Gives each environment a fixed list of episodes."""

    numbers: tuple[tuple[int, ...], ...] = ()
    captured: frozenset[int] = frozenset()
    """The episodes whose frames are captured as they run."""
    is_evaluation: ClassVar[bool] = True

    def episode(self, environment: int, turn: int) -> NextEpisode | None:
        if turn >= len(self.numbers[environment]):
            return None
        number = self.numbers[environment][turn]
        max_frames = self.max_frames if number in self.captured else 0
        return NextEpisode(
            self.plan.start(number), f"The environment of episode {number}", max_frames
        )

    def renders(self, environment: int) -> bool:
        return not self.captured.isdisjoint(self.numbers[environment])


def split_among_environments(
    numbers: list[int], width: int, max_count: int
) -> tuple[tuple[int, ...], ...]:
    """Splits episodes among environments. Those of one batch row share one, so never overlap."""
    rows = sorted({number % width for number in numbers})
    count = min(max_count, len(rows))
    environments = {row: index % count for index, row in enumerate(rows)}
    return tuple(
        tuple(number for number in numbers if environments[number % width] == environment)
        for environment in range(count)
    )


def find_episode(spec: EnvironmentSpec, seed: int, run_seed: int) -> tuple[EpisodePlan, int]:
    """The plan and the number of the episode that the logs list with this seed."""
    for number in range(_MAX_HASHES_TRIED if spec.needs_short_seeds else 0):
        for purpose in (seeds.Purpose.TEST, seeds.Purpose.VALIDATION):
            if spec.usable_seed(seeds.episode_seed(run_seed, purpose, number)) == seed:
                return EpisodePlan(run_seed, purpose, spec.items), number
    run_seed, purpose, number = seeds.split_episode_seed(seed)
    return EpisodePlan(run_seed, purpose, spec.items), number
