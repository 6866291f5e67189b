"""Derives the network's shape from the spaces and the settings, without TensorFlow."""

import math
from dataclasses import dataclass

import numpy as np

from tfrl.config.network import NetworkConfig
from tfrl.spaces.observations import ObservationHead, ObservationSpec
from tfrl.system.errors import UserError

IMAGE_ENCODERS = ("nature_cnn", "impala")
_LARGEST_BOARD = 20
_WIDEST_SMALL_LAYER = 256
_CONVOLUTION_WIDTHS = {"small_cnn": 128, "nature_cnn": 512, "impala": 256}

_LAST_FEATURE_MAPS = {"small_cnn": (16, 1, 0), "nature_cnn": (64, 8, 28), "impala": (32, 8, -7)}
"""For each encoder: its last layer's filters, its total stride, and the pixels lost at borders."""


@dataclass(frozen=True)
class HeadPlan:
    """How one observation head is preprocessed and encoded."""

    head: ObservationHead
    encoder: str
    """mlp, entities or a CNN's name. For a user's layer, it says how the input is prepared."""
    is_pixels: bool
    """If true, it is divided by 255 and never standardised."""
    entity_size: int = 0
    has_attention: bool = False

    @property
    def keeps_grid(self) -> bool:
        return self.encoder in _CONVOLUTION_WIDTHS

    def feature_count(self, frame_stack: int, probed_stack: int) -> int:
        """The input width of its encoder's dense layer. `head` has `probed_stack` frames."""
        head = self.head
        if head.entities:
            return 2 * self.entity_size
        if head.kind == "category":
            return int(np.sum(head.high - head.low + 1)) // probed_stack * frame_stack
        if not self.keeps_grid:
            return head.size // probed_stack * frame_stack
        filters, stride, margin = _LAST_FEATURE_MAPS[self.encoder]
        return filters * math.prod(
            max(1, (side - margin) // stride) for side in head.image_shape[:2]
        )


@dataclass(frozen=True)
class NetworkPlan:
    """The network's architecture, with every `auto` setting resolved."""

    heads: tuple[HeadPlan, ...]
    user_layer: str | None
    hidden_sizes: tuple[int, ...]
    activation: str
    is_separate: bool
    state_heads: tuple[HeadPlan, ...] = ()
    """Further heads, which only the critic's tower has."""

    @property
    def has_convolutions(self) -> bool:
        return any(each.keeps_grid for each in self.heads + self.state_heads)

    @property
    def has_sets(self) -> bool:
        return any(each.head.entities for each in self.heads + self.state_heads)

    @property
    def runs_in_numpy(self) -> bool:
        return not self.has_convolutions and not self.user_layer

    @property
    def is_dense(self) -> bool:
        """Whether all inputs are vectors that go into dense layers."""
        return self.runs_in_numpy and not self.has_sets

    @property
    def is_small(self) -> bool:
        return self.is_dense and max(self.hidden_sizes) <= _WIDEST_SMALL_LAYER


def plan_network(config: NetworkConfig, observations: ObservationSpec) -> NetworkPlan:
    user_layer = config.network_configuration if ":" in config.network_configuration else None
    wanted = "auto" if user_layer else config.network_configuration.lower()
    if user_layer and (sets := observations.layouts):
        raise UserError(
            f"--network_configuration={user_layer} takes arrays of a fixed size, and "
            f"'{next(iter(sets))}' is a set. Drop the flag."
        )
    heads = tuple(_plan_head(head, wanted, config) for head in observations.heads)
    widths = [_CONVOLUTION_WIDTHS[each.encoder] for each in heads if each.keeps_grid]
    if wanted in _CONVOLUTION_WIDTHS and not widths:
        raise UserError(
            f"--network_configuration={wanted} needs an observation with two or more axes. "
            "Use mlp or auto."
        )
    hidden_sizes = config.hidden_sizes
    if hidden_sizes is None and user_layer:
        hidden_sizes = ()
    elif hidden_sizes is None:
        # Several heads need a layer that combines them.
        hidden_sizes = (max(widths),) * min(len(heads), 2) if widths else (64, 64)
    automatic = "relu" if widths else "tanh"
    separate = config.separate_actor_from_critic
    state_heads = tuple(_plan_head(head, wanted, config) for head in observations.state_heads)
    return NetworkPlan(
        heads,
        user_layer,
        hidden_sizes,
        activation=automatic if config.activation == "auto" else config.activation,
        is_separate=bool(state_heads) or (not widths if separate is None else separate),
        state_heads=state_heads,
    )


def _plan_head(head: ObservationHead, wanted: str, config: NetworkConfig) -> HeadPlan:
    if head.entities:
        return HeadPlan(head, "entities", False, config.entity_size, config.entity_attention)
    if not head.layout:
        return HeadPlan(head, "mlp", is_pixels=False)
    is_large = min(head.image_shape[:2]) > _LARGEST_BOARD
    has_byte_range = head.kind == "number" and bool(np.all(head.high == 255))
    encoder = wanted
    if wanted == "auto" and len(head.frame_shape) == 2 and not (is_large and has_byte_range):
        encoder = "mlp"  # A plain matrix is as often a table as a board.
    elif wanted == "auto":
        encoder = "nature_cnn" if is_large else "small_cnn"
    divides = encoder in IMAGE_ENCODERS or (encoder == "mlp" and is_large)
    return HeadPlan(head, encoder, is_pixels=divides and has_byte_range)
