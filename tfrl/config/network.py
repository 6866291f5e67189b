"""The settings of the network and of its normalisers."""

from dataclasses import dataclass

from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, Bounds, Trait, name_or_code, setting

NETWORKS = ("auto", "mlp", "small_cnn", "nature_cnn", "impala")


@dataclass(frozen=True)
class NetworkConfig:
    """Network."""

    traits = Trait.SHAPES_NETWORK

    network_configuration: str = setting(
        "auto",
        f"The encoder: {', '.join(NETWORKS)}, or a Keras layer as module:Class.",
        traits=Trait.POLICY_CODE,
        normalize=name_or_code,
    )
    hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "Widths of the dense layers; the first is each encoder's last. auto is 64,64 for vectors.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    entity_size: int = setting(
        32,
        "Width of the layers that each entity of a set or a graph passes through.",
        POSITIVE,
        traits=Trait.SIZE,
    )
    entity_attention: bool = setting(
        False, "The entities of a set attend to each other, at a cost that grows with its square."
    )
    activation: str = setting(
        "auto",
        "The dense layers' activation; auto is relu with convolutions, otherwise tanh.",
        choices=("auto", "tanh", "relu", "elu", "silu"),
    )
    separate_actor_from_critic: bool | None = setting(
        None,
        "Actor and critic share no layers; auto shares them only for images.",
        traits=Trait.ON_POLICY,
    )
    network_has_internal_state: bool = setting(False, "Adds a recurrent core after the encoders.")
    recurrent_cell: str = setting("lstm", "The recurrent core.", choices=("lstm", "gru"))
    recurrent_size: int = setting(64, "Units of the recurrent core.", POSITIVE, traits=Trait.SIZE)
    initial_log_std: float = setting(
        0.0,
        "Starting log standard deviation of continuous actions, whose range counts as -1 to 1.",
        Bounds(-20, 5),
        traits=Trait.ON_POLICY,
    )
    initial_value_gain: float = setting(
        1.0,
        "Scales the critic's last layer at the start. With 0, the policy stays as it is until "
        "there is a reward to learn from.",
        NOT_NEGATIVE,
        traits=Trait.ON_POLICY,
    )
    parameters_type: str = setting(
        "float32", "Precision of weights and arithmetic.", choices=("float32", "float64")
    )


@dataclass(frozen=True)
class NormalizerConfig:
    """Normalisers."""

    normalize_observations: bool = setting(
        True,
        "Standardise observations by running moments. Pixels and categories are left out.",
        traits=Trait.SHAPES_NETWORK,
    )
    observation_clip: float = setting(
        10.0, "Clips a standardised observation.", POSITIVE, traits=Trait.INHERITED
    )
    observation_variance_floor: float = setting(
        1e-8,
        "Added to an observation's variance before standardising. Lower it for tiny signals.",
        Bounds(1e-70, 1),
        traits=Trait.INHERITED,
    )
    normalize_rewards: bool = setting(
        True,
        "Divide rewards by the running standard deviation of the discounted return.",
        traits=Trait.SHAPES_NETWORK,
    )
    normalizer_warmup_steps: int = setting(
        0, "Steps of the untrained, random policy that only update the normalisers.", NOT_NEGATIVE
    )
