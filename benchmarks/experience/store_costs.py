"""The replay store's time and memory as it grows.

python -m benchmarks.experience.store_costs
"""

import statistics
import time
import tracemalloc

import numpy as np
from optree import tree_leaves, tree_map

from tfrl.algorithms.learning.replay_layout import blank_step
from tfrl.environment.probe import describe
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.settings.resolve import resolve

TRAJECTORY, SEQUENCES, LENGTH = 32, 64, 16


def filled(env_type: str, size: int) -> tuple[ReplayStore, float, float]:
    """A store that has wrapped around; its bytes for each step; and those that it was given."""
    config = resolve({"env_type": env_type, "replay_mean": 1, "replay_buffer_size": size}).config
    blank = blank_step(config.agent, describe(config.environment, "float32"))
    steps = tree_map(lambda values: np.ones((TRAJECTORY, *values.shape), values.dtype), blank)
    beyond = tree_map(lambda values: values[:1], steps.observation)
    composite, generator = CompositeBatch(steps, beyond, steps.reward, 0), np.random.default_rng(0)
    tracemalloc.start()
    store = ReplayStore(config.replay, blank, end_rows=1)
    while store.storage.next_id < 1.1 * size:
        priority = generator.random(TRAJECTORY, np.float32)
        store.add(composite, priority)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    given = sum(each.nbytes for each in tree_leaves((steps, beyond, priority)))
    return store, used / len(store), given / TRAJECTORY


def draw_milliseconds(store: ReplayStore, generator: np.random.Generator) -> float:
    start = time.perf_counter()
    for _ in range(100):
        ids = store.draw(SEQUENCES, LENGTH, generator).ids.ravel()
        store.set_priorities(ids, generator.random(len(ids)))
    return 10 * (time.perf_counter() - start)


def main() -> None:
    print("\n| Steps of | ms at 100k | At 1M | Ratio | Bytes a step | Given | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for env_type in ("CartPole-v1", "MiniGrid-KeyCorridorS3R2-v0"):
        small, (large, used, given) = filled(env_type, 10**5)[0], filled(env_type, 10**6)
        generator = np.random.default_rng(1)
        rounds = [[draw_milliseconds(each, generator) for each in (small, large)] for _ in range(9)]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {env_type} | {few:.2f} | {many:.2f} | {many / few:.2f} "
            f"| {used:.1f} | {given:.1f} | {used / given:.2f} |"
        )


if __name__ == "__main__":
    main()
