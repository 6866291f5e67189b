"""Decides which observations count as the same one, for the episodic novelty."""

import hashlib
from collections.abc import Mapping

import numpy as np

from tfrl.spaces.observations import Observation


def visit_keys(observation: Observation, cell_widths: Mapping[str, np.ndarray]) -> np.ndarray:
    """Hashes N observations [N, ...] to int64 [N], after rounding the heads that have cell_widths.

    cell_widths [*head.shape], by head. Whole numbers repeat exactly, and so need none.
    """
    parts = []
    for name, values in sorted(observation.items()):
        if name in cell_widths:
            # Adding 0 turns -0 into 0, whose bytes differ.
            values = np.rint(values / cell_widths[name]) * cell_widths[name] + 0.0
        parts.append(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8))
    digests = [hashlib.blake2b(row, digest_size=8).digest() for row in np.concatenate(parts, 1)]
    return np.frombuffer(b"".join(digests), "<i8")


def cell_widths(variance: np.ndarray, resolution: float) -> np.ndarray:
    """About `resolution` standard deviations for each entry, as a power of two.

    So the cells stay put while the running variance drifts, and round numbers are their centres.
    """
    return np.exp2(np.rint(np.log2(np.maximum(resolution * np.sqrt(variance), 1e-30))))
