"""The flags of the novelty reward."""

from dataclasses import dataclass

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Trait, setting


@dataclass(frozen=True)
class NoveltyConfig:
    """Intrinsic reward."""

    needs = "intrinsic_reward"

    intrinsic_reward: bool = setting(
        False, "Reward novel observations, in the way of --novelty.", traits=Trait.SHAPES_NETWORK
    )
    novelty: str = setting(
        "rnd",
        "rnd pays for observations that the run has seldom seen. episodic pays for a rise in that "
        "novelty, once for each observation in an episode. Either turns --intrinsic_reward on.",
        choices=("rnd", "episodic"),
        traits=Trait.SHAPES_NETWORK,
        implies="intrinsic_reward",
    )
    novelty_baseline: float = setting(
        0.5,
        "The share of the last observation's novelty that is taken off the next one's.",
        FRACTION,
        needs="novelty=episodic",
    )
    novelty_resolution: float = setting(
        0.125,
        "Real-valued observations count as the same within cells about this many standard "
        "deviations wide.",
        POSITIVE,
        needs="novelty=episodic",
    )
    split_values: bool = setting(
        True,
        "The critic has a head for each reward; otherwise one head learns their sum.",
        traits=Trait.SHAPES_NETWORK | Trait.ON_POLICY,
    )
    extrinsic_coefficient: float = setting(2.0, "Weight of the extrinsic advantage.", NOT_NEGATIVE)
    intrinsic_coefficient: float = setting(1.0, "Weight of the intrinsic advantage.", NOT_NEGATIVE)
    intrinsic_gamma: float = setting(0.99, "The discount of the intrinsic return.", FRACTION)
    episodic_extrinsic_return: bool = setting(
        True, "An episode's end ends the extrinsic return.", traits=Trait.FIXED | Trait.ON_POLICY
    )
    episodic_intrinsic_return: bool = setting(
        False, "An episode's end ends the intrinsic return.", traits=Trait.FIXED
    )
    intrinsic_learning_rate: float = setting(3e-4, "The predictor's step size.", NOT_NEGATIVE)
    intrinsic_size: int = setting(
        64,
        "Width of the predictor and of its target.",
        POSITIVE,
        traits=Trait.SHAPES_NETWORK | Trait.SIZE,
    )
    intrinsic_observation_clip: float = setting(
        5.0, "Clips the standardised observation that the predictor and its target see.", POSITIVE
    )
    training_state_size: int = setting(
        0,
        "Features that tell actor and critic how far the predictor's training has come.",
        NOT_NEGATIVE,
        traits=Trait.SHAPES_NETWORK | Trait.SIZE | Trait.ON_POLICY,
    )
