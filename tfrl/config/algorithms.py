"""The flags of the built-in algorithms, which any algorithm reads from its `settings`."""

from dataclasses import dataclass

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Bounds, Trait, setting
from tfrl.config.learning import decay_rate_setting, decay_steps_setting, schedule_setting


@dataclass(frozen=True)
class PPOConfig:
    """PPO, A2C and A3C."""

    policy_loss: str = setting("ppo", "The actor's loss.", choices=("ppo", "vanilla"))
    clip_range: float = setting(0.2, "How far PPO lets a probability ratio leave 1.", POSITIVE)
    target_kl: float = setting(
        0.0,
        "An update stops at a minibatch whose KL is over 1.5 times this; 0 is off.",
        NOT_NEGATIVE,
    )
    value_loss: str = setting(
        "vanilla", "The critic's loss; pvo clips around the old value.", choices=("vanilla", "pvo")
    )
    value_clip_range: float = setting(0.2, "How far pvo lets a value move.", POSITIVE)
    value_coefficient: float = setting(0.5, "Weight of the critic's loss.", NOT_NEGATIVE)
    clip_schedule: str = schedule_setting("the clip range")
    clip_decay_steps: int | None = decay_steps_setting()
    clip_decay_rate: float | None = decay_rate_setting()


@dataclass(frozen=True)
class TD3Config:
    """DDPG and TD3."""

    action_noise: str | None = setting(
        None,
        "The exploration noise added to actions; auto is Gaussian.",
        choices=("gaussian", "ornstein_uhlenbeck"),
    )
    action_noise_scale: float = setting(
        0.2, "That noise's standard deviation, for actions from -1 to 1.", Bounds(1e-6, 10)
    )
    action_noise_decay: float = setting(
        1.0, "The fraction of the noise left after each episode of an environment.", FRACTION
    )
    action_noise_reversion: float = setting(
        0.15,
        "How far Ornstein-Uhlenbeck noise returns to 0 in a decision.",
        Bounds(0, 1, True),
        needs="action_noise=ornstein_uhlenbeck",
    )
    credit: str = setting(
        "n_step",
        "The return target over --n_step decisions; lambda mixes in shorter ones by --gae_lambda.",
        choices=("n_step", "lambda"),
    )
    twin_critics: bool = setting(
        False, "Two critics, of which the lower sets the target.", traits=Trait.SHAPES_NETWORK
    )
    target_noise: float = setting(
        0.0, "The standard deviation of the noise on target actions.", NOT_NEGATIVE
    )
    target_noise_clip: float = setting(
        0.5, "Clips the noise on target actions.", NOT_NEGATIVE, needs="target_noise"
    )
    objective_weights: tuple[float, ...] = setting(
        (), "For a reward vector, how much the actor values each component; empty is 1 for all."
    )
    objective_attention: bool = setting(
        False,
        "Experimental: weight objectives by where the critic expects to err.",
        traits=Trait.SHAPES_NETWORK,
    )
    agent_groups: tuple[int, ...] = setting(
        (),
        "A group's number for each agent of the environment; empty is one group of all.",
        NOT_NEGATIVE,
        traits=Trait.SHAPES_NETWORK,
    )


@dataclass(frozen=True)
class SACConfig:
    """SAC."""

    initial_temperature: float = setting(
        0.01,
        "The entropy bonus's weight at the start; it is then learned.",
        POSITIVE,
        traits=Trait.FIXED,
    )
    target_entropy: float | None = setting(
        None, "The entropy that the temperature aims for; auto is minus the action's size."
    )
    critic_normalization: str = setting(
        "none",
        "batch is CrossQ, which has no target networks; hyperspherical is SimbaV2.",
        choices=("none", "layer", "batch", "hyperspherical"),
        traits=Trait.SHAPES_NETWORK,
    )
    unbounded_q: bool = setting(
        True,
        "Hyperspherical critics also learn the part of Q beyond their distribution's support.",
        traits=Trait.SHAPES_NETWORK,
        needs="critic_normalization=hyperspherical",
    )


@dataclass(frozen=True)
class DQNConfig:
    """DQN."""

    initial_epsilon: float = setting(1.0, "The chance of a random action at the start.", FRACTION)
    final_epsilon: float = setting(0.05, "That chance after --epsilon_decay_steps.", FRACTION)
    epsilon_decay_steps: int | None = setting(
        None, "Steps over which that chance falls; auto is a fifth of the run.", POSITIVE
    )
    double_q: bool = setting(
        True, "The online network chooses the next action, and the target network values it."
    )
    dueling: bool = setting(
        True, "Q is a state's value plus each action's advantage.", traits=Trait.SHAPES_NETWORK
    )
    layer_normalization: bool = setting(
        True, "Normalise the Q network's hidden layers.", traits=Trait.SHAPES_NETWORK
    )
    huber_delta: float = setting(
        0.0,
        "The TD error beyond which the loss is linear, so that Q tends to a median; 0 is off.",
        NOT_NEGATIVE,
    )


@dataclass(frozen=True)
class IQLConfig:
    """IQL."""

    expectile: float = setting(
        0.8,
        "Which of the logged actions a state's value follows: 0.5 their mean, and 1 the best.",
        Bounds(0.5, 0.999),
    )
    advantage_exponent: float = setting(
        3.0,
        "An action that is one deviation better is cloned e to this power times as much; 0 is BC.",
        Bounds(0, 100),
    )


@dataclass(frozen=True)
class TD3BCConfig:
    """TD3+BC."""

    q_coefficient: float = setting(
        2.5, "The weight of Q, over its mean size, beside the cloning loss; 0 is BC.", NOT_NEGATIVE
    )
