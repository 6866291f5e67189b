"""Nested spaces of every kind that tfrl takes, drawn at random."""

import numpy as np
from gymnasium import spaces


def random_space(generator, depth=2):
    shape = tuple(generator.integers(1, 4, generator.integers(3)).tolist())
    kind = generator.integers(8 if depth else 6)
    if kind == 0:
        return spaces.Discrete(generator.integers(1, 5), start=generator.integers(-3, 3))
    if kind == 1:
        sizes = generator.integers(1, 5, shape or 2)
        return spaces.MultiDiscrete(sizes, np.int32, start=generator.integers(-3, 3, sizes.shape))
    if kind == 2:
        return spaces.MultiBinary(shape or 3)
    if kind == 3:
        return spaces.Box(
            1, generator.integers(1, 9), shape, generator.choice([np.uint8, np.int64])
        )
    if kind in (4, 5):
        dtype = (np.float32, np.float64)[kind - 4]
        low, high = (
            generator.choice(options, shape)
            for options in ([-np.inf, -0.1, 0.3], [np.inf, 0.3, 0.7])
        )
        return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype)
    inner = [random_space(generator, depth - 1) for _ in range(generator.integers(1, 4))]
    return spaces.Tuple(inner) if kind == 6 else spaces.Dict(dict(zip("zab", inner, strict=False)))
