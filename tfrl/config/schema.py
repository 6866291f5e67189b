"""Every setting, by topic. Flags, `--help` and the flag reference are made from this file."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, Bounds, setting

MAZE = "KeyDoorMaze-v0"
ROOMS = "Rooms-v0"
FORAGING = "Foraging-v0"
REACH = "PointReach-v0"
OFF_POLICY = ("ddpg", "td3")
SEEDS = Bounds(0, 2**31 - 1)
SCHEDULES = ("constant", "linear", "exponential", "inverse_time", "stepwise")
OPTIMIZERS = ("adam", "adamw", "adamax", "nadam", "rmsprop", "sgd", "adagrad", "adadelta", "lion")
NETWORKS = ("auto", "mlp", "small_cnn", "nature_cnn", "impala")
_LONGEST_WITH_HINDSIGHT = 1000
BLOCKS = ("encoder", "core", "hidden")
TASK_WEIGHTS = {"value_replay": 0.5, "reward_prediction": 0.5, "pixel_control": 0.5}


def _device() -> Any:
    return setting("auto", "cpu, gpu or gpu:N; auto takes a GPU, if any, for large networks.")


def trust_code() -> Any:
    return setting(
        (),
        "Files or folders from which a stored run may import code, besides the current folder and "
        "Python's import path.",
    )


def _env_timeout(default: float | None) -> Any:
    return setting(
        default,
        "Seconds after which an environment that does not answer has hung; 0 waits for ever.",
        NOT_NEGATIVE,
    )


@dataclass(frozen=True)
class RunConfig:
    """Run."""

    log_dir: str | None = setting(
        None, "The run's folder; auto makes a new one under logs/. An existing run is resumed."
    )
    resume: bool = setting(False, "Resume even though flags differ from the stored settings.")
    initialize_from: str = setting(
        "", "A run, or one of its checkpoint files, whose weights this new run starts from."
    )
    trust_code: tuple[str, ...] = trust_code()
    preset: str = setting(
        "auto", "Tuned settings: auto (by environment), none, a preset's name or a TOML file."
    )
    algorithm: str = setting("ppo", "The learner.", choices=("ppo", "a2c", "a3c", *OFF_POLICY))
    asynchronous: bool = setting(False, "PPO threads learn on their own, with no barrier.")
    max_timestep: int = setting(
        1_000_000,
        "Environment steps of the whole run, repeats included. The last update is completed.",
        POSITIVE,
    )
    seed: int = setting(1, "Seeds networks, actions and environments.", SEEDS)
    seeds: tuple[int, ...] = setting(
        (), "Trains these seeds side by side, each in a subfolder of --log_dir.", SEEDS
    )
    thread_count: int = setting(1, "Threads that share the environments.", POSITIVE)
    environment_count: int = setting(8, "Environments in all.", POSITIVE)
    device: str = _device()
    compilation: str = setting(
        "auto",
        "How TensorFlow runs the agent; auto is XLA, but plain graphs for convolutions on a CPU. "
        "Eager is for debugging.",
        choices=("auto", "xla", "graph", "eager"),
    )


@dataclass(frozen=True)
class TestClusterConfig:
    """Ray."""

    ray_address: str = setting(
        "", "Runs workers on Ray in place of threads: local, auto, or a head node's host:port."
    )
    worker_count: int = setting(2, "Ray actors that share the environments.", POSITIVE)
    ray_files: tuple[str, ...] = setting(
        (), "Files or folders that the workers need, besides your code and files in --env_kwargs."
    )


@dataclass(frozen=True)
class ClusterConfig(TestClusterConfig):
    """Ray."""

    max_policy_lag: int = setting(
        4, "The most updates that an asynchronous worker's rollout may lag behind.", NOT_NEGATIVE
    )
    ray_replay_actor: bool = setting(False, "Keep the replay store in an actor of its own.")

    @property
    def names_a_host(self) -> bool:
        return ":" in self.ray_address


@dataclass(frozen=True)
class EnvironmentConfig:
    """Environment."""

    env_type: str = setting(
        MAZE, "A Gymnasium id, module:Id, path/to/file.py:ClassOrFactory, or a built-in world."
    )
    env_kwargs: dict[str, Any] = setting({}, "JSON arguments for the environment's constructor.")
    env_backend: str = setting(
        "auto",
        "What steps the training environments; auto is the graph twin where it is exact.",
        choices=("auto", "graph", "gymnasium", "subprocess", "envpool"),
    )
    use_vector_form: bool = setting(
        True, "The gymnasium back end uses an environment's own vector form, if it has one."
    )
    env_timeout: float = _env_timeout(3600.0)
    env_restarts: int = setting(
        0,
        "How often an environment that raises, exits or hangs is restarted: in all, or on Ray "
        "for each worker. Environments then run in subprocesses.",
        NOT_NEGATIVE,
    )
    env_wrappers: tuple[str, ...] = setting(
        (), "Wrappers as module:name, innermost first. Reported rewards are taken beneath them."
    )
    observation_keys: tuple[str, ...] = setting(
        (), "The parts of a Dict or Tuple observation to use, as key or key/inner; empty is all."
    )
    image_layout: str = setting(
        "auto",
        "Axes of image observations: height, width, channels and stacked frames.",
        choices=("auto", "hwc", "chw", "shwc", "schw"),
    )
    frame_stack: int = setting(1, "Successive observations that the agent sees at once.", POSITIVE)
    action_repeat: int = setting(1, "Environment steps for each decision.", POSITIVE)
    repeat_filler: str | None = setting(
        None, "The action for the repeated steps, as JSON; auto repeats the chosen one."
    )
    history_input: bool = setting(False, "The agent also sees its last action and raw reward.")
    ensemble_repeats: tuple[int, ...] = setting(
        (),
        "Trains a policy for each of these action repeats, such as 2,4,6. One acts at a time.",
        Bounds(1, 1000),
    )
    ensemble_switching: str = setting(
        "snap", "The rule that picks the next of them.", choices=("snap", "depletion")
    )
    ensemble_review_interval: int = setting(
        20, "Decisions between that rule's reviews.", Bounds(2, 1_000_000)
    )
    ensemble_depletion_threshold: float = setting(
        0.0, "The mean reward for a decision above which falling rewards count as depletion."
    )
    max_episode_steps: int | None = setting(
        None, "Truncates episodes at this length; auto keeps the environment's limit.", POSITIVE
    )
    terminal_on_life_loss: bool = setting(
        False, "A drop in info['lives'] ends the return for learning. The game goes on."
    )
    extrinsic_reward_manipulator: str = setting(
        "identity", "Rewards to learn from: identity, clip, sign, scale:K or module:function."
    )
    factory: Any = field(default=None, compare=False, repr=False)
    """No setting: a Python caller's `GivenFactory`, which stands in for `env_type`."""

    @property
    def repeats(self) -> tuple[int, ...]:
        """Each member's action repeat, the largest last. A plain agent is the only member."""
        return self.ensemble_repeats or (self.action_repeat,)


@dataclass(frozen=True)
class BatchConfig:
    """Batches."""

    batch_size: int = setting(128, "Decisions in one environment's batch.", POSITIVE)
    big_batch_size: int | None = setting(
        None, "Batches in one update; auto is one for each environment that feeds it.", POSITIVE
    )
    minibatch_size: int | None = setting(
        256,
        "The most decisions in a gradient step; auto is the whole big batch. "
        "Recurrent networks take whole batches, at least one.",
        POSITIVE,
    )
    epoch_count: int = setting(4, "Passes over a big batch.", POSITIVE)


@dataclass(frozen=True)
class NetworkConfig:
    """Network."""

    network_configuration: str = setting(
        "auto", f"The encoder: {', '.join(NETWORKS)}, or a Keras layer as module:Class."
    )
    hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "Widths of the dense layers; the first ends each encoder. auto is 64,64 for vectors.",
        POSITIVE,
    )
    activation: str = setting(
        "auto",
        "Of the dense layers; auto is relu beside convolutions, otherwise tanh.",
        choices=("auto", "tanh", "relu", "elu", "silu"),
    )
    separate_actor_from_critic: bool | None = setting(
        None, "Actor and critic share no layers; auto shares them only for images."
    )
    network_has_internal_state: bool = setting(False, "Adds a recurrent core after the encoders.")
    recurrent_cell: str = setting("lstm", "The recurrent core.", choices=("lstm", "gru"))
    recurrent_size: int = setting(64, "Units of the recurrent core.", POSITIVE)
    share_with_parent: tuple[str, ...] = setting(
        (), "Blocks that all members of an ensemble take from the first.", choices=BLOCKS
    )
    share_with_siblings: tuple[str, ...] = setting(
        (), "Blocks that the members after the first share with each other.", choices=BLOCKS
    )
    initial_log_std: float = setting(
        0.0,
        "Starting log spread of continuous actions, whose range counts as -1 to 1.",
        Bounds(-20, 5),
    )
    parameters_type: str = setting(
        "float32", "Precision of weights and arithmetic.", choices=("float32", "float64")
    )


@dataclass(frozen=True)
class LossConfig:
    """Returns and losses."""

    gamma: float = setting(0.99, "The discount for one environment step.", FRACTION)
    use_GAE: bool = setting(True, "Generalised advantage estimation; otherwise reward-to-go.")
    gae_lambda: float = setting(0.95, "GAE's trace decay.", FRACTION, alias="lambd")
    n_step: int | None = setting(
        None,
        "Without GAE, bootstrap after this many decisions; auto is the batch's end, or 1 "
        "off-policy.",
        POSITIVE,
    )
    episode_return: bool = setting(
        False, "Without GAE, every step's target is its whole episode's return."
    )
    normalize_advantages: bool = setting(True, "Standardise advantages in each minibatch.")
    runtime_advantage: bool = setting(
        False, "The baseline is the critic's value at each gradient step."
    )
    policy_loss: str = setting("ppo", "The actor's loss.", choices=("ppo", "vanilla"))
    clip_range: float = setting(0.2, "How far PPO lets a probability ratio leave 1.", POSITIVE)
    value_loss: str = setting(
        "vanilla", "The critic's loss; pvo clips around the old value.", choices=("vanilla", "pvo")
    )
    value_clip_range: float = setting(0.2, "How far pvo lets a value move.", POSITIVE)
    value_coefficient: float = setting(0.5, "Weight of the critic's loss.", NOT_NEGATIVE)
    entropy_regularization: bool = setting(True, "Add the entropy bonus.")
    entropy_coefficient: float = setting(
        0.01, "Weight of the entropy bonus.", NOT_NEGATIVE, alias="beta"
    )
    ensemble_entropy_coefficients: tuple[float, ...] = setting(
        (), "In its place, one for each of --ensemble_repeats.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class OptimizerConfig:
    """Optimiser."""

    optimizer: str = setting("adam", f"{', '.join(OPTIMIZERS)}, or a Keras one as module:Class.")
    optimizer_kwargs: dict[str, Any] = setting({}, "JSON arguments for the Keras optimiser.")
    learning_rate: float = setting(3e-4, "The starting step size.", NOT_NEGATIVE, alias="alpha")
    weight_decay: float = setting(0.0, "Decoupled weight decay.", NOT_NEGATIVE)
    max_gradient_norm: float = setting(
        0.5, "Clips the joint norm of actor's and critic's gradients; 0 is off.", NOT_NEGATIVE
    )
    max_gradient_value: float = setting(0.0, "Clips each gradient entry; 0 is off.", NOT_NEGATIVE)
    encoder_frozen_steps: int = setting(
        0,
        "Environment steps for which the encoders rest after each spell of training; 0 is off.",
        NOT_NEGATIVE,
    )
    encoder_trainable_steps: int = setting(10_000, "The length of such a spell.", POSITIVE)


def _schedule(subject: str, alias: str | None = None) -> Any:
    return setting("constant", f"How {subject} falls.", choices=SCHEDULES, alias=alias)


def _decay_steps(alias: str | None = None) -> Any:
    return setting(
        None,
        "Steps in one period of that schedule; auto is the run, or a quarter of it for stepwise.",
        POSITIVE,
        alias=alias,
    )


def _decay_rate(alias: str | None = None) -> Any:
    return setting(
        None,
        "The share left after one period; auto is 0 for linear, 0.5 for stepwise, otherwise 0.1.",
        FRACTION,
        alias=alias,
    )


@dataclass(frozen=True)
class ScheduleConfig:
    """Schedules."""

    learning_rate_decay: bool | None = setting(
        None,
        "Off holds the learning rate; on makes a constant schedule linear; auto follows it.",
        alias="alpha_decay",
    )
    learning_rate_schedule: str = _schedule("the learning rate", "alpha_annealing_function")
    learning_rate_decay_steps: int | None = _decay_steps("alpha_decay_steps")
    learning_rate_decay_rate: float | None = _decay_rate("alpha_decay_rate")
    clip_schedule: str = _schedule("the clip range")
    clip_decay_steps: int | None = _decay_steps()
    clip_decay_rate: float | None = _decay_rate()
    entropy_schedule: str = _schedule("the entropy coefficient")
    entropy_decay_steps: int | None = _decay_steps()
    entropy_decay_rate: float | None = _decay_rate()


@dataclass(frozen=True)
class NormalizerConfig:
    """Normalisers."""

    normalize_observations: bool = setting(
        True, "Standardise observations by running moments. Pixels and categories are left out."
    )
    observation_clip: float = setting(10.0, "Bounds a standardised observation.", POSITIVE)
    normalize_rewards: bool = setting(
        True, "Divide rewards by the running spread of the discounted return."
    )
    normalizer_warmup_steps: int = setting(
        0, "Steps of the untrained, random policy that only feed the normalisers.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class NoveltyConfig:
    """Intrinsic reward."""

    intrinsic_reward: bool = setting(False, "Reward novelty, by random network distillation.")
    split_values: bool = setting(
        True, "The critic has a head for each reward; otherwise one head learns their sum."
    )
    extrinsic_coefficient: float = setting(2.0, "Weight of the extrinsic advantage.", NOT_NEGATIVE)
    intrinsic_coefficient: float = setting(1.0, "Weight of the intrinsic advantage.", NOT_NEGATIVE)
    intrinsic_gamma: float = setting(0.99, "The discount of the intrinsic return.", FRACTION)
    episodic_extrinsic_return: bool = setting(True, "An episode's end ends the extrinsic return.")
    episodic_intrinsic_return: bool = setting(False, "An episode's end ends the intrinsic return.")
    intrinsic_learning_rate: float = setting(3e-4, "The predictor's step size.", NOT_NEGATIVE)
    intrinsic_size: int = setting(64, "Width of the predictor and of its target.", POSITIVE)
    intrinsic_observation_clip: float = setting(
        5.0, "Bounds the standardised observation that they see.", POSITIVE
    )
    training_state_size: int = setting(
        0, "Features that tell actor and critic how far the predictor has come.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class ReplayConfig:
    """Replay."""

    replay_mean: float = setting(
        0.0, "Mean replayed batches for each fresh one; 0 is off.", Bounds(0, 1000)
    )
    replay_start: int = setting(0, "Decisions to store before replay begins.", NOT_NEGATIVE)
    replay_buffer_size: int = setting(
        20_000,
        "The most decisions stored. A trajectory's last observation counts as one.",
        POSITIVE,
    )
    replay_eviction: str = setting(
        "oldest", "Which trajectory leaves a full store.", choices=("oldest", "lowest")
    )
    composite_batch_size: int | None = setting(
        None,
        "The most decisions in a stored trajectory; auto is a batch, or two sequences if longer, "
        "or 1,000 with hindsight.",
        POSITIVE,
    )
    replay_sequence_length: int = setting(16, "Decisions in a drawn sequence.", POSITIVE)
    train_critic_when_replaying: bool = setting(True, "Replay trains the critic too.")
    replay_priority: str = setting(
        "uniform",
        "What makes a step likelier to be drawn.",
        choices=("uniform", "value_error", "reward", "curiosity"),
    )
    replay_new_priority: str = setting(
        "measured",
        "Of a new step: its own, or the largest so far.",
        choices=("measured", "largest"),
    )
    replay_priority_exponent: float = setting(
        0.6, "Alpha: a step's chance follows its priority to this power.", Bounds(0, 2)
    )
    replay_importance_exponent: float = setting(
        0.4, "Beta: how far weights undo those chances. It rises to 1 over the run.", FRACTION
    )
    replay_importance_floor: float = setting(0.0, "The least such weight.", FRACTION)
    replay_draws_per_episode: int = setting(
        0, "The most draws from one episode in a big batch; 0 is no cap.", NOT_NEGATIVE
    )
    replay_only_best_batches: bool = setting(False, "Store only episodes with extrinsic reward.")
    replay_admits_by_priority: bool = setting(
        False, "A full store takes trajectories above its mean priority, and a fifth of the rest."
    )
    replay_only_good_steps: bool = setting(
        False, "Replay only the steps that lead up to one with info['good_step']."
    )
    replay_good_step_reach: int = setting(
        20, "How many decisions ahead that step may lie.", NOT_NEGATIVE
    )
    replay_recency_window: int = setting(
        0, "Replay only this many of the newest decisions; 0 is all.", NOT_NEGATIVE
    )
    replay_cleaning: bool = setting(
        False, "Mask steps whose action has become 4 times more or less likely."
    )
    replay_state_refresh: int = setting(
        8, "Draws after which a stored recurrent state is replaced by a new one.", POSITIVE
    )
    constraining_replay: bool = setting(False, "Pull the policy towards the replayed actions.")
    replay_fresh_fraction: float = setting(
        0.0, "The share of each replayed minibatch that is the newest experience.", Bounds(0, 0.9)
    )
    replay_hold_out: float = setting(
        0.0, "The share of episodes kept for validation losses, such as 0.05.", Bounds(0, 0.9)
    )
    replay_snapshots: bool = setting(False, "Store the environment's state with each step.")


@dataclass(frozen=True)
class AuxiliaryConfig:
    """Auxiliary tasks."""

    auxiliary_tasks: tuple[str, ...] = setting(
        (), f"Extra losses on replayed steps: {', '.join(TASK_WEIGHTS)}, or module:Class."
    )
    auxiliary_weights: tuple[float, ...] = setting(
        (), "One for each task; empty is 0.5 for a built-in task, and 1 for yours.", NOT_NEGATIVE
    )
    auxiliary_batch_size: int = setting(
        64, "Decisions that each gradient step draws for them.", POSITIVE
    )

    @property
    def weights(self) -> tuple[float, ...]:
        automatic = tuple(TASK_WEIGHTS.get(each, 1.0) for each in self.auxiliary_tasks)
        return self.auxiliary_weights or automatic


@dataclass(frozen=True)
class OffPolicyConfig:
    """DDPG and TD3."""

    minibatch_count: int = setting(32, "Gradient steps in an update.", POSITIVE)
    update_at_episode_end: bool = setting(
        False, "Update once for each episode that ends, rather than for each big batch."
    )
    action_noise: str | None = setting(
        None,
        "What is added to actions; auto is Gaussian.",
        choices=("gaussian", "ornstein_uhlenbeck"),
    )
    action_noise_scale: float = setting(
        0.2, "Its spread, for a range from -1 to 1.", Bounds(1e-6, 10)
    )
    action_noise_decay: float = setting(
        1.0, "The share of it that is left after each episode of an environment.", FRACTION
    )
    action_noise_reversion: float = setting(
        0.15, "How far Ornstein-Uhlenbeck noise returns to 0 in a decision.", Bounds(0, 1, True)
    )
    credit: str = setting(
        "n_step",
        "The target over --n_step decisions; lambda mixes in shorter ones by --gae_lambda.",
        choices=("n_step", "lambda"),
    )
    floating_n: bool = setting(False, "Each draw takes its own length, from 1 to --n_step.")
    tau: float = setting(0.005, "How far the target networks move to the online ones.", FRACTION)
    tau_schedule: str = _schedule("tau")
    tau_decay_steps: int | None = _decay_steps()
    tau_decay_rate: float | None = _decay_rate()
    target_update_interval: int = setting(1, "Gradient steps between those moves.", POSITIVE)
    twin_critics: bool = setting(False, "Two critics, of which the lower sets the target.")
    policy_delay: int = setting(1, "The critics' gradient steps for each of the actor's.", POSITIVE)
    target_noise: float = setting(0.0, "The spread of the noise on target actions.", NOT_NEGATIVE)
    target_noise_clip: float = setting(0.5, "Bounds that noise.", NOT_NEGATIVE)
    hindsight: bool = setting(False, "Replay steps as if aimed at goals that were reached later.")
    hindsight_probability: float = setting(0.8, "A drawn step's chance of that.", FRACTION)
    objective_weights: tuple[float, ...] = setting(
        (), "For a reward vector, how much the actor values each component; empty is 1 for all."
    )
    objective_attention: bool = setting(
        False, "Experimental: weight objectives by where the critic expects to err."
    )
    agent_groups: tuple[int, ...] = setting(
        (),
        "A group's number for each agent of the environment; empty is one group of all.",
        NOT_NEGATIVE,
    )


def task_name(reference: str) -> str:
    """For statistics and checkpoints: my_task, from module:MyTask."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", reference.rpartition(":")[2]).lower()


def _episode_count() -> Any:
    return setting(None, "Episodes in a test; auto is 100, or a data set's every item.", POSITIVE)


def _greedy() -> Any:
    return setting(True, "Take the likeliest action when evaluating; otherwise sample one.")


def _step_cap() -> Any:
    return setting(
        None,
        "Stops an evaluated episode and marks it as capped; auto is 30,000 steps where the "
        "environment has no limit.",
        POSITIVE,
    )


@dataclass(frozen=True)
class CheckpointConfig:
    """Checkpoints and evaluation."""

    save_interval_step: int | None = setting(
        None, "Steps between checkpoints; auto is a tenth of the run, at most 500,000.", POSITIVE
    )
    checkpoints_to_keep: int = setting(3, "Latest checkpoints kept beside the best.", POSITIVE)
    validation_episode_count: int = setting(
        8, "Episodes that judge each checkpoint; 0 keeps no best one.", NOT_NEGATIVE
    )
    best_metric: str = setting(
        "extrinsic_reward", "The validation statistic to maximise; a leading - minimises it."
    )
    test_after_saving: bool = setting(False, "Test every checkpoint during training.")
    episode_count: int | None = _episode_count()
    greedy: bool = _greedy()
    episode_step_cap: int | None = _step_cap()


@dataclass(frozen=True)
class StatisticsConfig:
    """Statistics."""

    episode_count_for_evaluation: int = setting(
        100, "Latest training episodes in each reported mean.", POSITIVE
    )
    print_loss: bool = setting(False, "Print the losses with each report.")
    print_policy_info: bool = setting(
        False, "Print KL, clip frequency, entropy, explained variance and policy lag too."
    )


@dataclass(frozen=True)
class RecordingConfig:
    """Episodes and pictures."""

    show_episodes: str = setting(
        "best", "Which episodes get a log and a GIF.", choices=("none", "best", "random", "all")
    )
    show_episode_probability: float = setting(
        0.01, "An episode's chance under --show_episodes=random.", FRACTION
    )
    episode_capture: str = setting(
        "auto",
        "Film by replaying an episode, or live as it runs; auto replays if that is exact.",
        choices=("auto", "replay", "live"),
    )
    save_episode_gif: bool = setting(True, "Draw episode.gif.")
    save_episode_screen: bool = setting(False, "Write every frame as a PNG under screens/.")
    delete_screens_after_making_gif: bool = setting(
        False, "Keep those PNGs only for episodes that got no GIF."
    )
    gif_speed: float | None = setting(
        None,
        "Seconds that a frame shows; auto follows the environment.",
        Bounds(0, 600, True),
    )
    compress_gif: bool = setting(False, "Smaller GIFs with fewer colours.")
    max_gif_frames: int = setting(200, "Longer episodes are thinned evenly.", Bounds(2, 5000))
    heatmap_dimensions: tuple[int, ...] = setting(
        (),
        "Two observation dimensions for the value heatmap; empty takes those that matter most.",
        NOT_NEGATIVE,
    )
    episode_disk_budget: float = setting(
        500.0, "Megabytes for episodes/. Beyond it the lowest rewards go first.", POSITIVE
    )

    @property
    def chance(self) -> float:
        """An episode's, of being shown whatever its reward."""
        return {"all": 1.0, "random": self.show_episode_probability}.get(self.show_episodes, 0.0)


@dataclass(frozen=True)
class TesterConfig:
    """Test."""

    log_dir: str | None = setting(
        None, "The run to test, or the folder of several seeds; auto is the newest under logs/."
    )
    checkpoint: str = setting("latest", "latest, best or a step.")
    episode_count: int | None = _episode_count()
    greedy: bool = _greedy()
    episode_step_cap: int | None = _step_cap()
    seed: int | None = setting(None, "Seeds the episodes; auto is the run's seed.", SEEDS)
    thread_count: int = setting(2, "Threads that share the episodes. Results stay equal.", POSITIVE)
    environment_count: int | None = setting(
        None, "The most environments open at once; auto is up to 16 for each thread.", POSITIVE
    )
    env_type: str | None = setting(None, "The environment, if it has moved; auto is the run's.")
    env_kwargs: dict[str, Any] = setting({}, "JSON arguments that override the run's.")
    env_timeout: float | None = _env_timeout(None)
    trust_code: tuple[str, ...] = trust_code()
    device: str = _device()
    redo: bool = setting(False, "Play the test again even if it was done with these settings.")


class ValueHead(NamedTuple):
    gamma: float
    is_episodic: bool
    coefficient: float
    """Of its advantage."""


@dataclass(frozen=True)
class TrainConfig:
    run: RunConfig
    cluster: ClusterConfig
    environment: EnvironmentConfig
    batches: BatchConfig
    network: NetworkConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    schedules: ScheduleConfig
    normalizers: NormalizerConfig
    novelty: NoveltyConfig
    replay: ReplayConfig
    auxiliary: AuxiliaryConfig
    off_policy: OffPolicyConfig
    checkpoints: CheckpointConfig
    statistics: StatisticsConfig
    recording: RecordingConfig

    @property
    def is_asynchronous(self) -> bool:
        return self.run.asynchronous or self.run.algorithm == "a3c"

    @property
    def threads_learn(self) -> bool:
        """Asynchronous threads each learn. Asynchronous actors only collect, for one learner."""
        return self.is_asynchronous and not self.cluster.ray_address

    @property
    def worker_total(self) -> int:
        return self.cluster.worker_count if self.cluster.ray_address else self.run.thread_count

    @property
    def is_off_policy(self) -> bool:
        return self.run.algorithm in OFF_POLICY

    @property
    def thread_environments(self) -> list[range]:
        """The environments of each worker."""
        return split_evenly(range(self.run.environment_count), self.worker_total)

    @property
    def reward_heads(self) -> tuple[ValueHead, ...]:
        """The extrinsic reward's, then the intrinsic reward's if there is one."""
        gamma, own = self.loss.gamma, self.novelty
        if not own.intrinsic_reward:
            return (ValueHead(gamma, True, 1.0),)
        return (
            ValueHead(gamma, own.episodic_extrinsic_return, own.extrinsic_coefficient),
            ValueHead(
                own.intrinsic_gamma, own.episodic_intrinsic_return, own.intrinsic_coefficient
            ),
        )

    @property
    def value_heads(self) -> tuple[ValueHead, ...]:
        return self.reward_heads[: 1 + self.novelty.split_values]

    @property
    def has_endless_head(self) -> bool:
        """Such a head needs the observation after each reset."""
        return not all(head.is_episodic for head in self.value_heads)

    @property
    def warmup_steps(self) -> int:
        """Novelty takes two rollouts, since only the second has standardised observations."""
        rollout = self.batches.batch_size * self.run.environment_count
        needed = (rollout * self.environment.repeats[-1] + 1) * self.novelty.intrinsic_reward
        return min(max(self.normalizers.normalizer_warmup_steps, needed), self.run.max_timestep)

    @property
    def has_store(self) -> bool:
        return (
            self.is_off_policy
            or self.replay.replay_mean > 0
            or bool(self.auxiliary.auxiliary_tasks)
        )

    @property
    def uses_composites(self) -> bool:
        return self.has_store or self.loss.episode_return

    @property
    def composite_length(self) -> int:
        automatic = max(
            self.batches.batch_size,
            2 * self.replay.replay_sequence_length,
            4 * (self.loss.n_step or 0) * self.is_off_policy,
        )
        if self.off_policy.hindsight:  # Goals come from the same trajectory.
            automatic = max(1, min(_LONGEST_WITH_HINDSIGHT, self.replay.replay_buffer_size - 2))
        return self.replay.composite_batch_size or automatic

    @property
    def save_interval(self) -> int:
        tenth = -(-self.run.max_timestep // 10)
        return self.checkpoints.save_interval_step or min(tenth, 500_000)


@dataclass(frozen=True)
class TestConfig:
    tester: TesterConfig
    cluster: TestClusterConfig
    recording: RecordingConfig


def split_evenly(indices: range, parts: int) -> list[range]:
    return [
        indices[len(indices) * part // parts : len(indices) * (part + 1) // parts]
        for part in range(parts)
    ]
