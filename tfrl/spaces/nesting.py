"""Flattens and rebuilds nested Dict and Tuple spaces, and measures their leaves."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

LeafPath = tuple[str | int, ...]
CHOICES = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaves(space: spaces.Space, path: LeafPath = ()) -> Iterator[tuple[LeafPath, spaces.Space]]:
    """Yields the path and the space of each part that is not a Dict or a Tuple."""
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaves(inner, (*path, index))
    else:
        yield path, space


def assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Nests `values`, which come in the order of `leaves`, as the space does."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(inner, values) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(inner, values) for inner in space.spaces)
    return next(values)


def pick(nested: Any, path: LeafPath) -> Any:
    for key in path:
        nested = nested[key]
    return nested


def path_name(path: LeafPath, root: str) -> str:
    return "/".join(map(str, path)) or root


def is_text(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Sequence):
        return all(is_text(leaf) for _, leaf in leaves(space.feature_space))
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U")


def option_counts(space: Any) -> list[int]:
    """For each entry of one of `CHOICES`. Empty for any other space."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's least and greatest value, for a Box or one of `CHOICES`."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    low = np.full(space.shape, getattr(space, "start", 0), np.int64)
    return low, low + np.reshape(option_counts(space), space.shape) - 1
