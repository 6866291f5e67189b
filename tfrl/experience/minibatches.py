"""Deals a big batch's samples into minibatches of one shape."""

import numpy as np

PADDING = -1


def deal(sample_count: int, most: int, epochs: int, generator: np.random.Generator) -> np.ndarray:
    """Int32 [gradient steps, size]: each epoch holds every sample once.

    A remainder is spread over the minibatches, so none is tiny; `PADDING` fills the gaps.
    """
    count = -(-sample_count // most)
    size = -(-sample_count // count)
    order = np.full((epochs, size * count), PADDING, np.int32)
    order[:, :sample_count] = [generator.permutation(sample_count) for _ in range(epochs)]
    return order.reshape(epochs, size, count).transpose(0, 2, 1).reshape(epochs * count, size)
