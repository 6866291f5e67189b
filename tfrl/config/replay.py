"""The settings of the replay store, and of the algorithms that learn from it alone."""

from dataclasses import dataclass

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Bounds, Trait, setting
from tfrl.config.learning import decay_rate_setting, decay_steps_setting, schedule_setting


@dataclass(frozen=True)
class ReplayConfig:
    """Replay."""

    replay_mean: float = setting(
        0.0,
        "Mean replayed batches for each fresh one; 0 is off.",
        Bounds(0, 1000),
        traits=Trait.ON_POLICY,
    )
    replay_start: int = setting(0, "Decisions to store before replay begins.", NOT_NEGATIVE)
    replay_buffer_size: int = setting(
        20_000,
        "The most decisions stored. A trajectory's last observation counts as one.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    replay_eviction: str = setting(
        "oldest", "Which trajectory leaves a full store.", choices=("oldest", "lowest")
    )
    composite_batch_size: int | None = setting(
        None,
        "The most decisions in a stored trajectory; auto is a batch, or two sequences if longer, "
        "eight sequences off-policy with memory, or 1,000 with hindsight.",
        POSITIVE,
    )
    replay_sequence_length: int = setting(
        16,
        "Decisions in a drawn sequence. Off-policy, a network with memory first runs over half as "
        "many before it.",
        POSITIVE,
        traits=Trait.SIZE | Trait.SHAPES_LOOP_STATE,
    )
    replay_lookahead: int | None = setting(
        None,
        "Decisions after a drawn sequence that only its returns use, up to the end of the stored "
        "trajectory; auto is half a batch, and at most 48.",
        NOT_NEGATIVE,
        needs="replay_mean",
        traits=Trait.SIZE | Trait.ON_POLICY,
    )
    replay_trace_limit: float = setting(
        8.0,
        "The most that probability ratios may magnify a later reward in a replayed return; 1 is "
        "V-trace.",
        Bounds(1, 1000),
        needs="replay_mean",
        traits=Trait.ON_POLICY,
    )
    train_critic_when_replaying: bool = setting(
        True, "Replay trains the critic too.", traits=Trait.ON_POLICY
    )
    replay_priority: str = setting(
        "uniform",
        "What makes a step likelier to be drawn.",
        choices=("uniform", "value_error", "reward", "curiosity"),
        traits=Trait.FIXED,
    )
    replay_new_priority: str = setting(
        "measured",
        "A new step's priority: its measured one, or the largest so far.",
        choices=("measured", "largest"),
    )
    replay_priority_exponent: float = setting(
        0.6,
        "A step's probability is proportional to its priority to this power.",
        Bounds(0, 2),
    )
    replay_importance_exponent: float = setting(
        0.4, "The exponent of the importance weights. It rises to 1 over the run.", FRACTION
    )
    replay_importance_floor: float = setting(0.0, "The minimum importance weight.", FRACTION)
    replay_draws_per_episode: int = setting(
        0, "The most draws from one episode in a big batch; 0 is no cap.", NOT_NEGATIVE
    )
    replay_only_best_batches: bool = setting(False, "Store only episodes with extrinsic reward.")
    replay_admits_by_priority: bool = setting(
        False, "A full store takes trajectories above its mean priority, and a fifth of the rest."
    )
    replay_only_good_steps: bool = setting(
        False,
        "Replay only the steps that lead up to one with info['good_step'].",
        traits=Trait.FIXED_BY_REPLAY | Trait.SHAPES_LOOP_STATE,
    )
    replay_good_step_reach: int = setting(
        20,
        "How many decisions ahead a good step may lie.",
        NOT_NEGATIVE,
        traits=Trait.FIXED_BY_REPLAY,
    )
    replay_recency_window: int = setting(
        0, "Replay only this many of the newest decisions; 0 is all.", NOT_NEGATIVE
    )
    replay_cleaning: bool = setting(
        False,
        "Mask steps whose action has become 4 times more or less likely.",
        traits=Trait.ON_POLICY,
    )
    replay_state_refresh: int = setting(
        8,
        "Draws after which a stored recurrent state is replaced by a new one.",
        POSITIVE,
        traits=Trait.ON_POLICY,
    )
    constraining_replay: bool = setting(
        False, "Pull the policy towards the replayed actions.", traits=Trait.ON_POLICY
    )
    replay_fresh_fraction: float = setting(
        0.0, "The share of each replayed minibatch that is the newest experience.", Bounds(0, 0.9)
    )
    replay_hold_out: float = setting(
        0.0, "The share of episodes kept for validation losses, such as 0.05.", Bounds(0, 0.9)
    )
    replay_snapshots: bool = setting(
        False,
        "Store the environment's state with each step.",
        traits=Trait.FIXED_BY_REPLAY | Trait.SHAPES_LOOP_STATE,
    )


@dataclass(frozen=True)
class OffPolicyConfig:
    """Off-policy updates."""

    minibatch_count: int = setting(32, "Gradient steps in an update.", POSITIVE, traits=Trait.SIZE)
    update_at_episode_end: bool = setting(
        False, "Update once for each episode that ends, rather than for each big batch."
    )
    floating_n: bool = setting(
        False, "Each sample takes a random return length, from 1 to --n_step."
    )


@dataclass(frozen=True)
class TargetConfig:
    """Target networks."""

    tau: float = setting(0.005, "The target networks' soft update rate; 1 copies.", FRACTION)
    tau_schedule: str = schedule_setting("tau")
    tau_decay_steps: int | None = decay_steps_setting()
    tau_decay_rate: float | None = decay_rate_setting()
    target_update_interval: int = setting(1, "Gradient steps between target updates.", POSITIVE)
    policy_delay: int = setting(1, "The critics' gradient steps for each of the actor's.", POSITIVE)
