"""Episodes: their seeds and data items, their final statistics, and their step-by-step traces."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrl.environment.control import Calls, EnvironmentCall, with_call
from tfrl.environment.items import Items
from tfrl.environment.screens.frame_capture import CapturedFrames
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation
from tfrl.system import seeds

SUCCESS_KEYS = ("success", "is_success")
DEFAULT_STEP_CAP = 30_000
MAX_TRACED_STEPS = 10_000
MAX_EVALUATED_STEPS = 100_000
"""An evaluation's episodes are traced further, since they are sure to end."""
TRACE_BYTES = 256 << 20
"""The memory budget for the traces of one thread's running episodes."""


class EpisodeStart(NamedTuple):
    seed: int
    data_id: int | None = None
    number: int = 0
    """Its place in its plan, by which an evaluation alternates seats."""


@dataclass(frozen=True)
class EpisodePlan:
    """Maps an episode's number to its seed and data item."""

    run_seed: int
    purpose: seeds.Purpose
    items: Items | None = None
    first_index: int = 0

    def start(self, number: int) -> EpisodeStart:
        index = self.first_index + number
        seed = seeds.episode_seed(self.run_seed, self.purpose, index)
        item = self.items.data_id(self.run_seed, self.purpose, index) if self.items else None
        return EpisodeStart(seed, item, index)


def is_sampled(key: int, probability: float) -> bool:
    """True with this probability, decided by the key alone so that all processes agree."""
    return probability >= 1 or (
        probability > 0 and seeds.generator(key, "show").random() < probability
    )


class NextEpisode(NamedTuple):
    start: EpisodeStart
    name: str
    """Its environment's name, for messages."""
    max_frames: int
    """0 unless its frames are captured as it runs."""


@dataclass(frozen=True)
class EpisodeSource:
    """Tells a back end which episode each environment plays next. This one is for training."""

    plan: EpisodePlan
    environment_count: int
    live_probability: float = 0.0
    """An episode's chance of having its frames captured as it runs."""
    max_frames: int = 0
    step_cap: float = math.inf
    calls: Calls = ()
    """What a hook has done to the environments, which each new one must catch up on."""
    is_evaluation: ClassVar[bool] = False
    """If true, episodes give test results, and a failed environment is not restarted."""

    def episode(self, environment: int, turn: int) -> NextEpisode | None:
        """An environment's episode number `turn`, or None if it has played all of its episodes."""
        start = self.plan.start(environment + turn * self.environment_count)
        is_captured = is_sampled(start.seed, self.live_probability)
        return NextEpisode(
            start, f"Environment {environment}", self.max_frames if is_captured else 0
        )

    def skipping(self, turns: int) -> "EpisodeSource":
        """The source without each environment's first `turns` episodes."""
        first = self.plan.first_index + turns * self.environment_count
        return replace(self, plan=replace(self.plan, first_index=first))

    def with_call(self, call: EnvironmentCall) -> "EpisodeSource":
        return replace(self, calls=with_call(self.calls, call))

    def renders(self, environment: int) -> bool:
        return self.live_probability > 0


class MoveResults(NamedTuple):
    """What each decision of an episode with several agents brought its own agent."""

    rewards: np.ndarray
    """[L], raw: all that the agent received until its next turn."""
    terminated: list[int]
    """The decisions after which their agent terminated."""


class Ending(NamedTuple):
    """What is known about an episode once it has ended."""

    start: EpisodeStart | None
    """None where the back end has no seed for each episode."""
    statistics: dict[str, float]
    captured: CapturedFrames | None = None
    test_result: Any = None
    """From the environment's `get_test_result()`, in an evaluation."""
    mask: np.ndarray | None = None
    """The last observation's action mask, after a truncation, if the spec keeps it."""
    moves: MoveResults | None = None


def numeric_fields(fields: Mapping[Any, Any]) -> dict[str, float]:
    """The fields that hold one number, even as an array. Flags stay true or false."""
    found = {}
    for name, value in fields.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float):
            is_flag = isinstance(value, bool) and name not in SUCCESS_KEYS
            found[str(name)] = value if is_flag else float(value)
    return found


def with_success(statistics: dict[str, float]) -> dict[str, float]:
    """Copies `is_success`, as goal environments call it, to `success`."""
    if "is_success" in statistics:
        return {"success": statistics["is_success"]} | statistics
    return statistics


class Steps(NamedTuple):
    """Decisions for a trace: [L, ...] for one episode, or [T, B, ...] for a rollout."""

    observation: Observation
    action: Action
    policy: np.ndarray
    value: np.ndarray
    """In the units of the manipulated reward."""
    raw_reward: np.ndarray
    manipulated_reward: np.ndarray
    discounted_reward: np.ndarray
    """The manipulated reward, discounted over repeated steps."""
    discount: np.ndarray
    """The discount of what follows the decision; 0 after termination."""
    world_state: np.ndarray
    """Zero-width where the back end gives no states."""
    intrinsic: np.ndarray
    """[L, K]: the first K of `INTRINSIC`, in the units that the agent learns from."""


@dataclass
class EpisodeTrace:
    """One episode's recorded steps, from which its log and pictures are made."""

    steps: Steps
    final_observation: Observation | None
    """None if the episode was longer than the trace's limit."""
    final_world_state: np.ndarray | None
    start: EpisodeStart | None
    captured: CapturedFrames | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    moves: MoveResults | None = None

    def __len__(self) -> int:
        return len(self.steps.raw_reward)

    @property
    def has_states(self) -> bool:
        return self.steps.world_state.shape[-1] > 0

    def observation_at(self, step: int) -> Observation | None:
        if step == len(self):
            return self.final_observation
        return {name: values[step] for name, values in self.steps.observation.items()}


def evaluation_step_cap(given: int | None, step_limit: int | None) -> float:
    """Without --episode_step_cap, only an environment that has no limit of its own is capped."""
    return given or (math.inf if step_limit else DEFAULT_STEP_CAP)


def traced_steps_limit(bytes_per_step: int) -> int:
    return max(2, min(MAX_TRACED_STEPS, TRACE_BYTES // bytes_per_step))


def evaluated_steps_limit(bytes_per_step: int) -> int:
    """A traced step holds on to the rows of up to 16 environments, and to its own objects."""
    affordable = TRACE_BYTES // (16 * bytes_per_step + 1000)
    return max(traced_steps_limit(bytes_per_step), min(MAX_EVALUATED_STEPS, affordable))
