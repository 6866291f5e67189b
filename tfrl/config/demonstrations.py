"""The settings of learning from demonstrations."""

from dataclasses import dataclass, replace
from typing import Any

from tfrl.config.fields import NOT_NEGATIVE, Bounds, Trait, setting

_LONGEST_WARMUP = 20_000


@dataclass(frozen=True)
class DemonstrationConfig:
    """Demonstrations."""

    needs = "demonstrations"

    demonstrations: str = setting(
        "",
        "Decisions to learn from: a rule as file.py:function, a run's folder, a Minari dataset's "
        "id or folder, or a CSV or Parquet file.",
        traits=Trait.FIXED | Trait.TRAINING_CODE | Trait.TAKES_RULES,
    )
    demonstration_count: int | None = setting(
        None,
        "Episodes to use; auto is all of a file's, or of a rule 200, or fewer once they hold "
        "50,000 decisions.",
        Bounds(1, 1_000_000),
        traits=Trait.FIXED,
    )
    demonstration_format: dict[str, Any] = setting(
        {},
        "JSON that says how to read a CSV file: encoding, separator, decimal, header_line, "
        "ignore, actions. Without an environment, also time, episode, stream, categories, missing.",
        traits=Trait.FIXED,
    )
    held_out_fraction: float = setting(
        0.1,
        "The share of the episodes that decides when cloning stops, and is not learned from.",
        Bounds(0, 0.9),
        traits=Trait.FIXED | Trait.ON_POLICY,
    )
    cloning_patience: int = setting(
        10,
        "Cloning stops after this many epochs without a better held-out loss; 0 never stops it.",
        NOT_NEGATIVE,
        traits=Trait.ON_POLICY,
    )
    label_smoothing: float = setting(
        0.05,
        "The share of a clone's probability that is spread over all legal options, so that it "
        "can still explore.",
        Bounds(0, 0.9),
        traits=Trait.ON_POLICY,
    )
    dagger_rounds: int = setting(
        0,
        "How often the clone plays new episodes, in which the rule says what it would have done.",
        Bounds(0, 100),
        traits=Trait.ON_POLICY,
    )
    critic_warmup_steps: int | None = setting(
        None,
        "After cloning, only the critic learns for this many steps; auto is a tenth of the run, "
        "at most 20,000.",
        NOT_NEGATIVE,
        traits=Trait.ON_POLICY,
    )
    cloning_coefficient: float = setting(
        0.2,
        "The starting weight of the cloning loss beside PPO's.",
        NOT_NEGATIVE,
        traits=Trait.ON_POLICY,
    )
    cloning_decay_steps: int | None = setting(
        None,
        "Steps over which that weight falls to 0; auto is a quarter of the run.",
        Bounds(1),
        traits=Trait.ON_POLICY,
    )
    demonstration_share: float = setting(
        0.5,
        "Off-policy: the share of each minibatch that comes from the demonstrations.",
        Bounds(0, 0.95, excludes_low=True),
    )

    def for_budget(self, max_timestep: int) -> "DemonstrationConfig":
        """With numbers for `auto`. A run stores them, so extending it repeats neither phase."""
        warmup = self.critic_warmup_steps
        if warmup is None:
            warmup = min(max_timestep // 10, _LONGEST_WARMUP)
        decay = self.cloning_decay_steps or max(max_timestep // 4, 1)
        return replace(self, critic_warmup_steps=warmup, cloning_decay_steps=decay)

    @property
    def stopping_rule(self) -> list[int]:
        """The flags that decide when cloning is done."""
        return [self.cloning_patience, self.dagger_rounds]
