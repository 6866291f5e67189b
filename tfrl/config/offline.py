"""The settings of learning from a log, with no environment."""

from dataclasses import dataclass

from tfrl.config.fields import Trait, setting


@dataclass(frozen=True)
class OfflineConfig:
    """A log without a simulator."""

    traits = Trait.FIXED
    needs = "demonstrations"

    action_columns: tuple[str, ...] = setting(
        (), "The log's columns that the policy is to set; empty finds those called action."
    )
    observation_columns: tuple[str, ...] = setting(
        (),
        "The columns that it sees, in the order of its input; empty is every other one that is "
        "not a time, an episode's id or an ending.",
    )
    reward_column: str = setting(
        "",
        "The column to maximise, on the row of its decision; a leading - minimises it. Empty finds "
        "one called reward.",
    )
    reward_function: str = setting(
        "",
        "In place of that column: file.py:function, which takes a row and the next, as dicts by "
        "column, and returns the reward.",
        traits=Trait.TRAINING_CODE | Trait.TAKES_RULES,
    )
