"""Small regressions in closed form, on standardised inputs."""

import numpy as np

_MOST_FEATURES, _ROWS_FOR_A_FEATURE = 256, 20
_PENALTY = 0.01


def ridge(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[1 + F, D]: the constant and then the weights, for inputs [N, F] and targets [N, D]."""
    centre, level = inputs.mean(0), targets.mean(0)
    centred = inputs - centre
    gram = centred.T @ centred + _PENALTY * np.eye(len(centre))
    weights = np.linalg.solve(gram, centred.T @ (targets - level))
    return np.vstack([level - centre @ weights, weights])


def random_features(inputs: np.ndarray, row_count: int) -> np.ndarray:
    """A hidden layer for inputs [N, F], as wide as a fit on that many rows can bear."""
    generator, size = np.random.default_rng(0), inputs.shape[1]
    width = min(_MOST_FEATURES, row_count // _ROWS_FOR_A_FEATURE)
    kernel = generator.normal(0, size**-0.5, (size, width))
    return np.maximum(inputs @ kernel + generator.normal(size=width), 0)
