"""The cells of a set, which are bytes in an array of objects, as two plain arrays."""

import numpy as np


def flattened(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's length, shaped like the cells, and all their bytes as uint8."""
    held = [each or b"" for each in cells.ravel().tolist()]  # np.zeros fills them with 0.
    lengths = np.fromiter(map(len, held), np.int64, len(held)).reshape(cells.shape)
    return lengths, np.frombuffer(b"".join(held), np.uint8)


def restored(lengths: np.ndarray, data: np.ndarray) -> np.ndarray:
    ends, joined = lengths.cumsum().tolist(), data.tobytes()
    cells = (joined[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return np.fromiter(cells, object, lengths.size).reshape(lengths.shape)
