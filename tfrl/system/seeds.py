"""Every random number of a run derives from `--seed` here."""

import enum
import zlib

import numpy as np

_INDEX_BITS = 30


class Purpose(enum.IntEnum):
    """What an episode is played for. Each purpose has its own range of seeds."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    PROBE = 3


def episode_seed(run_seed: int, purpose: Purpose, index: int) -> int:
    """The seed of an episode. No two runs, and no two purposes within a run, share one."""
    return (run_seed << 32) | (purpose << _INDEX_BITS) | (index % (1 << _INDEX_BITS))


def split_episode_seed(seed: int) -> tuple[int, Purpose, int]:
    """The inverse of `episode_seed`."""
    return seed >> 32, Purpose((seed >> _INDEX_BITS) & 3), seed % (1 << _INDEX_BITS)


def short_seed(seed: int) -> int:
    """Hashes a seed to 31 bits, for libraries that refuse longer ones."""
    return zlib.crc32(seed.to_bytes(8, "little")) >> 1


def generator(seed: int, stream: str, *indices: int) -> np.random.Generator:
    """An independent generator for the named stream. Seeded results depend on that name."""
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), *indices])
