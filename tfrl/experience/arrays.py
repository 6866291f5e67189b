"""Operations on arrays nested in dicts and tuples."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Nested = TypeVar("Nested")


def map_arrays(function: Callable[..., Any], *nests: Any) -> Any:
    first = nests[0]
    if isinstance(first, dict):
        return {key: map_arrays(function, *(nest[key] for nest in nests)) for key in first}
    if isinstance(first, tuple):
        items = [map_arrays(function, *parts) for parts in zip(*nests, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    return function(*nests)


def flat_arrays(nest: Any) -> list[Any]:
    """The leaves, in the order in which `map_arrays` visits them."""
    if not isinstance(nest, dict | tuple):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest
    return [leaf for part in parts for leaf in flat_arrays(part)]


def concatenate(nests: Sequence[Nested], axis: int) -> Nested:
    return map_arrays(lambda *parts: np.concatenate(parts, axis), *nests)
