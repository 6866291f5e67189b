"""The settings of the environment, and of its agents if it has several."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tfrl.config.fields import (
    BYTE_ORDER_MARK,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Bounds,
    Trait,
    lower_case,
    name_or_code,
    setting,
)
from tfrl.system.errors import UserError
from tfrl.system.messages import warn_once

NO_OPPONENT = NO_ENVIRONMENT = "none"
MAZE = "KeyDoorMaze-v0"
ROOMS = "Rooms-v0"
FORAGING = "Foraging-v0"
REACH = "PointReach-v0"
TABLE = "CsvClassification-v0"

_SHAPES_STEPS = Trait.FIXED_BY_REPLAY | Trait.SHAPES_EPISODES


def real_opponents(entries: Sequence[str]) -> list[str]:
    return [each for each in entries if each.lower() != NO_OPPONENT]


@dataclass(frozen=True)
class MultiAgentConfig:
    """Several agents."""

    agent_policies: dict[str, Any] = setting(
        {},
        'JSON that maps agents to named policies, such as {"adversary_*": "hunters"}. The policy '
        '"*" is one of its own. Other agents share a policy where their spaces are equal.',
        traits=Trait.SHAPES_NETWORK,
    )
    central_critic: bool = setting(
        False,
        "The critic also reads the environment's state(), as in MAPPO. The actor never does.",
        traits=Trait.SHAPES_NETWORK,
    )
    self_play: bool = setting(
        False,
        "Play the live policy against itself and a pool of its past versions.",
        traits=Trait.FIXED,
    )
    self_play_pool_size: int = setting(
        10,
        "The most past versions kept. A new one replaces the one that wins least.",
        Bounds(1, 1000),
        traits=Trait.FIXED | Trait.SIZE,
        needs="self_play",
    )
    self_play_pool_share: float = setting(
        0.5, "The share of games that are against a past version.", FRACTION, needs="self_play"
    )
    self_play_interval: int | None = setting(
        None,
        "Steps between additions to the pool; auto is a fortieth of the run.",
        POSITIVE,
        needs="self_play",
    )
    validation_opponents: tuple[str, ...] = setting(
        (),
        "Fixed opponents that rate each checkpoint: random, a rule as file.py:function, or a "
        "run's folder. Unless given, it is random under --self_play and in zero-sum games.",
        traits=Trait.FIXED | Trait.TRAINING_CODE | Trait.TAKES_RULES | Trait.SHAPES_SCORE,
    )


class RepeatSwitching(Protocol):
    """A rule that changes the action repeat within an episode. Each repeat has its own policy, a
    member of the ensemble.
    """

    @property
    def repeats(self) -> tuple[int, ...]:
        """The members' action repeats, in ascending order."""

    @property
    def state_size(self) -> int: ...

    def step(self, member: Any, state: list[Any], reward: Any, ops: Any) -> list[Any]:
        """Returns the next member, then the next state. Arrays [B, 1]; `ops`: NumPy or tf."""


def _json_text(text: str) -> str:
    return text.removeprefix(BYTE_ORDER_MARK).strip()


def _manipulator_name(text: str) -> str:
    return lower_case(text) if lower_case(text).startswith("scale:") else name_or_code(text)


@dataclass(frozen=True)
class EnvironmentConfig:
    """Environment."""

    traits = Trait.TASK_SPECIFIC

    env_type: str = setting(
        MAZE,
        "A Gymnasium id, module:Id, or a built-in world. Or module:name or path/to/file.py:name of "
        "a class or function that makes a Gymnasium or PettingZoo environment. With a log as "
        "--demonstrations, the default is none.",
        traits=Trait.FIXED | Trait.ENVIRONMENT_CODE,
    )
    env_kwargs: dict[str, Any] = setting(
        {}, "JSON arguments for the environment's constructor.", traits=Trait.FIXED
    )
    env_backend: str = setting(
        "auto",
        "What steps the environments; auto is their TensorFlow version if that is exact.",
        choices=("auto", "graph", "gymnasium", "subprocess", "envpool"),
        traits=Trait.NOT_INHERITED,
    )
    use_vector_form: bool = setting(
        True, "The gymnasium back end uses an environment's own vector form, if it has one."
    )
    env_timeout: float = setting(
        3600.0,
        "Seconds after which an environment that does not answer has hung; 0 waits for ever.",
        NOT_NEGATIVE,
        traits=Trait.MACHINE_SPECIFIC,
    )
    env_restarts: int = setting(
        0,
        "How often an environment that raises, exits or hangs is restarted: in all, or on Ray "
        "for each worker. Environments then run in subprocesses.",
        NOT_NEGATIVE,
        traits=Trait.MACHINE_SPECIFIC,
    )
    env_wrappers: tuple[str, ...] = setting(
        (),
        "Wrappers as module:name, innermost first. Reported rewards are measured before them.",
        traits=Trait.FIXED | Trait.ENVIRONMENT_CODE,
    )
    atari_preprocessing: bool | None = setting(
        None,
        "Atari games get no-op starts, frame skip and 84x84 grey images; auto is on, except for "
        "ids like Pong-v4 with --env_wrappers.",
        traits=Trait.SHAPES_NETWORK,
    )
    strict_contract: bool = setting(
        True, "Refuse an environment or a layer that would make results wrong. Off only warns."
    )
    drop_unlabelled_rows: bool = setting(
        True,
        'In a table, a label such as ? is missing rather than a class. Off is "missing": [].',
        traits=Trait.SHAPES_NETWORK,
    )
    strict_tables: bool = setting(
        True,
        "Refuse a table to classify that can be read two ways. Off guesses, and warns.",
        traits=Trait.FIXED | Trait.NOT_INHERITED | Trait.NOT_COMPARED,
    )
    held_out_share: float = setting(
        0.1,
        "The share of a data set's training items that is kept for validation. As many again are "
        "kept for tests if the environment has no test split. Likewise of a log's rows.",
        Bounds(0, 0.3),
        traits=Trait.FIXED | Trait.NOT_COMPARED,
    )
    observation_keys: tuple[str, ...] = setting(
        (),
        "The parts of a Dict or Tuple observation to use, as key or key/inner; empty is all.",
        traits=Trait.SHAPES_NETWORK,
    )
    action_entities: tuple[str, ...] = setting(
        (),
        "A Discrete action is an index into this set or graph of the observation. Give its key, "
        "or observation for the whole, or action:key for each of several actions.",
        traits=Trait.SHAPES_NETWORK,
    )
    ordered_sequences: bool = setting(
        True,
        "The agent sees each entity's place in a Sequence. Off makes it a plain set.",
        traits=Trait.SHAPES_NETWORK,
    )
    image_layout: str = setting(
        "auto",
        "Axes of image observations: height, width, channels and stacked frames.",
        choices=("auto", "hwc", "chw", "shwc", "schw"),
        traits=Trait.SHAPES_NETWORK,
    )
    frame_stack: int = setting(
        1,
        "Successive observations that the agent sees at once.",
        POSITIVE,
        traits=Trait.SHAPES_NETWORK | Trait.SIZE,
    )
    action_repeat: int = setting(
        1,
        "Environment steps for each decision.",
        POSITIVE,
        traits=_SHAPES_STEPS | Trait.SHAPES_LOOP_STATE | Trait.SIZE,
    )
    repeat_filler: str | None = setting(
        None,
        "The action for the repeated steps, as JSON; auto repeats the chosen one.",
        traits=_SHAPES_STEPS,
        normalize=_json_text,
    )
    history_input: bool = setting(
        False, "The agent also sees its last action and raw reward.", traits=Trait.SHAPES_NETWORK
    )
    max_episode_steps: int | None = setting(
        None,
        "Truncates episodes at this length; auto keeps the environment's limit.",
        POSITIVE,
        traits=Trait.SHAPES_EPISODES,
    )
    lift_step_limits: bool = setting(
        True,
        "--max_episode_steps also raises a lower limit that a factory or a game has set itself.",
        traits=Trait.NOT_COMPARED | Trait.SHAPES_EPISODES,
        needs="max_episode_steps",
    )
    terminal_on_life_loss: bool = setting(
        False,
        "A drop in info['lives'] ends the return for learning. The game goes on.",
        traits=_SHAPES_STEPS,
    )
    extrinsic_reward_manipulator: str = setting(
        "identity",
        "Rewards to learn from: identity, clip, sign, scale:K or module:function.",
        traits=Trait.FIXED_BY_REPLAY
        | Trait.SHAPES_LOOP_STATE
        | Trait.SHAPES_SCORE
        | Trait.ENVIRONMENT_CODE,
        normalize=_manipulator_name,
    )
    factory: Any = field(default=None, compare=False, repr=False)
    """Not a flag: a Python caller's `PythonFactory`, which replaces `env_type`."""
    table_layout: Any = field(default=None, compare=False, repr=False)
    """Not a flag: the `Layout` of the run's table, which any table is then matched to."""
    columns: Any = field(default=None, compare=False, repr=False)
    """Not a flag: the `ColumnLayout` of the log that the weights began with, to which the
    environment is adapted."""
    switching: RepeatSwitching | None = field(default=None, repr=False)
    """Not a flag: the ensemble sets it."""
    multi_agent: MultiAgentConfig = field(default_factory=MultiAgentConfig, repr=False)
    """A section of its own, which decides the spaces of a PettingZoo environment."""

    def refuse(self, fault: str, detail: str = "") -> None:
        """Raises for a broken contract, or warns once. detail: what differs from time to time."""
        if self.strict_contract:
            raise UserError(f"{fault}{detail} To go on regardless, give --nostrict_contract.")
        warn_once(f"This run's results cannot be trusted. {fault}")

    @property
    def is_absent(self) -> bool:
        """Whether the run has only a log."""
        return self.env_type == NO_ENVIRONMENT

    @property
    def repeats(self) -> tuple[int, ...]:
        """Each member's action repeat, ascending. Without an ensemble there is one member."""
        return self.switching.repeats if self.switching else (self.action_repeat,)
