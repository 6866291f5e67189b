"""An observation space as named heads, each a single array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from tfrl.spaces.entities import VARYING, EntityLayout
from tfrl.spaces.names import HeadNames
from tfrl.spaces.nesting import CHOICES, LeafPath, bounds, is_text, leaves, path_name, pick
from tfrl.spaces.padding import padded
from tfrl.system.errors import UserError, suggestion

Observation = dict[str, Any]
"""Head name to array or tensor, [..., *head.shape]."""

MASK_KEY = "action_mask"

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
"""The heads of a goal environment, by Gymnasium-Robotics' convention."""
_MAX_CHANNELS_LAST = 4
_MAX_TABLE_ENTRIES = 64
_TYPICAL_ENTITIES = 32


@dataclass(frozen=True, eq=False)
class ObservationHead:
    """One array of the observation, such as an entry of a Dict space."""

    name: str
    path: LeafPath
    kind: Literal["number", "bit", "category", "set"]
    frame_shape: tuple[int, ...]
    """As the environment gives it."""
    shape: tuple[int, ...]
    """As stored: with a leading axis if frames are stacked."""
    dtype: np.dtype
    low: np.ndarray
    high: np.ndarray
    """Inclusive bounds, shaped like the head."""
    layout: str
    """One letter for each axis of a grid or an image, as in --image_layout; '' for the rest."""
    refuse: Callable[[str, str], None]
    """`EnvironmentConfig.refuse`."""
    entities: EntityLayout | None = None
    """Given for a set or a graph, whose array holds cells."""

    @property
    def size(self) -> int:
        """Its entries. For a set that is only a guess, good for budgets."""
        if self.entities:
            return _TYPICAL_ENTITIES * sum(each.columns for each in self.entities.tables)
        return math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels, with stacked frames counted as channels."""
        height, width = (self.shape[self.layout.index(axis)] for axis in "hw")
        return height, width, self.size // (height * width)

    @property
    def is_image(self) -> bool:
        """Whether it is shown as a picture, rather than entry by entry."""
        return bool(self.layout) and math.prod(self.frame_shape) > _MAX_TABLE_ENTRIES

    def frames(self, values: np.ndarray) -> np.ndarray:
        """A view of N observations as [N, stacked frames, entries]. The newest frame is last."""
        return values.reshape(len(values), -1, math.prod(self.frame_shape))

    def channels_last(self, values: np.ndarray) -> np.ndarray:
        """N images as [N, *image_shape]."""
        ordered = values.transpose(0, *(axis + 1 for axis in self.channels_last_order))
        return ordered.reshape(len(values), *self.image_shape)

    @property
    def channels_last_order(self) -> list[int]:
        return [self.layout.index(axis) for axis in "hwsc" if axis in self.layout]

    def convert(self, given: Any, is_used: np.ndarray | bool = True) -> np.ndarray:
        """A copy in the head's type. It refuses values that would change by more than rounding.

        is_used: false, for all or along the leading axes, where no agent will see the values.
        """
        if self.entities:
            return self.entities.read(given)
        values = np.asarray(given)
        source, target = values.dtype, self.dtype
        if source == target or (target.kind == "f" and source.kind != "c"):
            return values.astype(target)
        if source.kind not in "biufc":
            values = values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            converted = values.real.astype(target)
        is_lost = converted != values if target.kind != "f" else values.imag != 0
        if is_lost.any() and (is_lost := (is_lost.T & np.transpose(is_used)).T).any():
            holds = "real numbers" if target.kind == "f" else "whole numbers"
            if self.kind == "number" and target == np.uint8:
                holds += " from 0 to 255"
            self.refuse(
                f"The space of '{self.name}' holds only {holds}, and the environment gives other "
                "values. Declare a Box of float32, or return values that fit the space.",
                f" The agent would see {values[is_lost][0]:.6g} as {converted[is_lost][0]}.",
            )
        return converted


class ObservationSpec:
    """Describes an observation space as heads, and converts the environment's observations."""

    def __init__(
        self,
        space: spaces.Space,
        float_type: str,
        refuse: Callable[[str, str], None],
        keys: tuple[str, ...] = (),
        frame_stack: int = 1,
        image_layout: str = "auto",
        named_sets: Sequence[str] = (),
        are_ordered: bool = True,
    ) -> None:
        """refuse: raises or warns, given a broken contract and its details.

        named_sets: heads that are sets even if they are a Box. are_ordered: of Sequences.
        """
        self.space, self.float_type, self.frame_stack = space, float_type, frame_stack
        self.heads: list[ObservationHead] = []
        self.state_heads: list[ObservationHead] = []
        """Further heads, which only a central critic sees."""
        self.state_space: spaces.Space | None = None
        self.text_leaves: list[str] = []
        for path, leaf in _chosen_leaves(space, keys):
            name = path_name(path, "observation")
            is_table = name in named_sets and isinstance(leaf, spaces.Box) and len(leaf.shape) > 1
            if is_text(leaf):
                self.text_leaves.append(name)
            elif is_table or isinstance(leaf, VARYING):
                layout = EntityLayout(name, leaf, float_type, are_ordered)
                self.heads.append(_set_head(path, layout, frame_stack, refuse))
            else:
                self.heads.append(_head(path, leaf, float_type, frame_stack, image_layout, refuse))
        if not self.heads:
            raise UserError(
                "The observation holds no numbers to learn from. Add a Box or a Discrete."
            )
        self.names = {head.name: _plain_names(head) for head in self.heads}

    @property
    def arrays(self) -> list[ObservationHead]:
        """The heads of a fixed size."""
        return [head for head in self.heads if not head.entities]

    @property
    def sets(self) -> list[ObservationHead]:
        return [head for head in self.heads if head.entities]

    @property
    def layouts(self) -> dict[str, EntityLayout]:
        """Of all sets by name, with those that only a critic sees."""
        return {head.name: head.entities for head in self.all_heads if head.entities}

    @property
    def all_heads(self) -> list[ObservationHead]:
        return self.heads + self.state_heads

    @property
    def bytes_per_step(self) -> int:
        return sum(head.size * head.dtype.itemsize for head in self.all_heads)

    @property
    def largest_image(self) -> ObservationHead | None:
        return max((head for head in self.heads if head.layout), key=lambda h: h.size, default=None)

    def read(self, nested: Any, is_used: bool = True) -> Observation:
        """Converts one observation to heads. It copies, since environments may reuse arrays."""
        frame = {}
        for head in self.heads:
            try:
                value = head.convert(pick(nested, head.path) if head.path else nested, is_used)
                if value.shape != head.frame_shape:
                    value = _with_unit_axes(value, head.frame_shape)
            except (LookupError, TypeError, ValueError) as error:
                kind = f"a {head.entities.describe()}" if head.entities else ""
                raise UserError(
                    f"The environment's '{head.name}' does not fit its observation space, which "
                    f"declares {kind or f'shape {head.frame_shape}'}: {error}. "
                    "Correct one of the two."
                ) from None
            frame[head.name] = value
        return frame

    def stack(self, frame: Observation, previous: Observation | None = None) -> Observation:
        """Pushes a frame onto the frame stack. An episode's first frame fills the whole stack."""
        if self.frame_stack == 1:
            return frame
        return {
            name: self.pushed(None if previous is None else previous[name], new[None], np, 0)
            for name, new in frame.items()
        }

    def pushed(self, stack: Any, frame: Any, ops: Any, axis: int) -> Any:
        """`stack` for one head, whose frames lie along this axis. ops: NumPy or TensorFlow."""
        if stack is None:
            return ops.concat([frame] * self.frame_stack, axis)
        size = frame.shape[axis]
        kept = stack[(slice(None),) * axis + (slice(size, None),)] if axis else stack[size:]
        return ops.concat([kept, frame], axis)

    def padded(self, observation: Observation) -> Observation:
        """With numbers in the place of each set's cells, for a network that is called directly."""
        layouts = self.layouts
        return {k: padded(layouts[k], v) if k in layouts else v for k, v in observation.items()}

    def zeros(self, *leading: int) -> Observation:
        return {h.name: np.zeros((*leading, *h.shape), h.dtype) for h in self.all_heads}


def stack_observations(observations: Sequence[Observation]) -> Observation:
    return {name: np.array([each[name] for each in observations]) for name in observations[0]}


def _with_unit_axes(value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if value.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"its shape is {value.shape}")
    return value.reshape(shape)


def _chosen_leaves(space: spaces.Space, keys: tuple[str, ...]) -> list[tuple[LeafPath, Any]]:
    named = {path_name(path, "observation"): (path, leaf) for path, leaf in leaves(space)}
    if not keys:
        return [(path, leaf) for path, leaf in named.values() if path[:1] != (MASK_KEY,)]

    def covers(key: str, name: str) -> bool:
        return name == key or name.startswith(key + "/")

    for key in keys:
        if not any(covers(key, name) for name in named):
            raise UserError(
                f"--observation_keys: there is no '{key}' among {', '.join(named)}."
                + suggestion(key, named)
            )
    return [found for name, found in named.items() if any(covers(key, name) for key in keys)]


def _plain_names(head: ObservationHead) -> HeadNames:
    if head.entities:
        return HeadNames(head.name, head.entities.nodes.width, tuple(head.entities.nodes.names))
    return HeadNames(head.name, math.prod(head.frame_shape))


def _set_head(
    path: LeafPath, layout: EntityLayout, frame_stack: int, refuse: Any
) -> ObservationHead:
    name, shape, unused = layout.name, layout.shape, np.zeros(layout.shape)
    if frame_stack > 1:
        raise UserError(
            f"--frame_stack cannot stack '{name}', whose entities come and go. Give the agent "
            "memory instead, with --network_has_internal_state."
        )
    return ObservationHead(
        name, path, "set", shape, shape, np.dtype(object), unused, unused, "", refuse, layout
    )


def _head(
    path: LeafPath, space: Any, float_type: str, frame_stack: int, image_layout: str, refuse: Any
) -> ObservationHead:
    name = path_name(path, "observation")
    kind: Literal["number", "bit", "category"]
    if isinstance(space, spaces.Box):
        kind, dtype = "number", "uint8" if space.dtype == np.uint8 else float_type
    elif isinstance(space, spaces.MultiBinary):
        kind, dtype = "bit", "uint8"
    elif isinstance(space, CHOICES):
        kind, dtype = "category", "int32"
    else:
        raise UserError(
            f"The observation '{name}' is a {type(space).__name__} space, which is unsupported. "
            "Leave it out with --observation_keys, or convert it to a Box in a wrapper."
        )
    frame_shape = tuple(int(size) for size in space.shape or ())
    layout = "" if kind == "category" else _layout(name, frame_shape, image_layout)
    shape = frame_shape
    if frame_stack > 1:
        if "s" in layout:
            raise UserError(f"The observation '{name}' is stacked already. Drop --frame_stack.")
        shape = (frame_stack, *frame_shape)
        layout = f"s{layout}" if layout else ""
    low, high = (np.broadcast_to(bound, shape) for bound in bounds(space))
    return ObservationHead(
        name, path, kind, frame_shape, shape, np.dtype(dtype), low, high, layout, refuse
    )


def _layout(name: str, shape: tuple[int, ...], chosen: str) -> str:
    if len(shape) not in (3, 4):
        return "hw" if len(shape) == 2 else ""
    if chosen != "auto":
        if len(chosen) != len(shape):
            raise UserError(f"--image_layout={chosen} does not fit '{name}', {shape}.")
        return chosen
    first, middle, last = shape[-3:]
    if (first == middle) != (middle == last):
        channels_first = middle == last  # The two equal axes are the square's sides.
    else:
        channels_first = first < last and last > _MAX_CHANNELS_LAST
    return "s" * (len(shape) - 3) + ("chw" if channels_first else "hwc")
