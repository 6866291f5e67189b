"""The settings of environments with several agents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import FRACTION, POSITIVE, Bounds, Trait, setting

NO_OPPONENT = "none"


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
