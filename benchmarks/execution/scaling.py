"""Reproduces docs/experiments/scaling.md, on a head and a second Ray node that are local processes.

python -m benchmarks.execution.scaling [--only cartpole,sleepy,costs]
"""

import argparse
import pickle
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.harness import ROOT, lines_of, tested, tfrl

sys.path.append(str(ROOT))
from tests.support.ray_nodes import Nodes

SEEDS = (101, 102, 103)
QUIET = {"show_episodes": "none"}
WORKLOADS = {
    "CartPole-v1": {"env_type": "CartPole-v1", "preset": "none", "env_backend": "gymnasium"},
    "Hopper-v5": {"env_type": "Hopper-v5"},
    "Pong": {"env_type": "ALE/Pong-v5"},
}


def kill_half_way(nodes: Nodes, folder: Path, steps: int, killed: list[int]) -> None:
    while not any(int(path.stem[5:]) >= steps / 2 for path in folder.glob("checkpoints/step_*")):
        time.sleep(0.01)
    worker = nodes.workers(1)[0]
    worker.kill()
    killed.append(worker.pid)


def cartpole(nodes: Nodes, scratch: Path) -> None:
    flags = QUIET | {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_timestep": 100_000}
    flags |= {"ray_address": nodes.address, "worker_count": 2}
    sides = {
        "synchronous": ({}, False),
        "synchronous, a worker killed": ({}, True),
        "asynchronous, a worker killed": ({"asynchronous": True}, True),
    }
    for side, (own, kills) in sides.items():
        scores = []
        for seed in SEEDS:
            folder, killed = scratch / f"{side} {seed}", []
            if kills:
                arguments = nodes, folder, flags["max_timestep"], killed
                threading.Thread(target=kill_half_way, args=arguments, daemon=True).start()
            tfrl("train", flags | own | {"seed": seed, "log_dir": folder})
            assert len(killed) == kills
            scores.append(f"{tested(folder)['extrinsic_reward']:.4g}")
        print(f"CartPole-v1, {side}: {', '.join(scores)}", flush=True)


def sleepy(nodes: Nodes, scratch: Path) -> None:
    """The same 8 environments on each side, so the updates are the same too."""
    flags = QUIET | {
        "env_type": "tests.support.envs.basic:Sleepy",
        "batch_size": 16,
        "ray_address": nodes.address,
    }
    flags |= {"validation_episode_count": 0, "save_interval_step": 10**6}
    speeds = {}
    for workers in (1, 4):
        folder = scratch / f"sleepy {workers}"
        tfrl(
            "train",
            flags | {"worker_count": workers, "max_timestep": 1024 * workers, "log_dir": folder},
        )
        first, *_, last = lines_of(folder / "metrics.jsonl")
        steps, seconds = (last[name] - first[name] for name in ("global_step", "wall_time"))
        speeds[workers] = steps / seconds
    print(
        f"Steps/s of 1 and 4: {speeds[1]:.1f}, {speeds[4]:.1f}; {speeds[4] / speeds[1]:.2f} times"
    )


def costs(*_: object) -> None:
    """What one update's rollouts and weights weigh, and what the learner and a worker take."""
    from tests.support.rig import Rig

    defaults = {"compilation": "auto", "hidden_sizes": "auto", "preset": "auto", "batch_size": 128}
    print("| Task | Bytes a step | Weights, kB | Learner, steps/s | One worker, steps/s |")
    for name, flags in WORKLOADS.items():
        with Rig(
            **defaults | {"environment_count": 8, "epoch_count": 4, "minibatch_size": 256} | flags
        ) as rig:
            collecting, learning = [], []
            for _ in range(4):  # The first compiles.
                start = time.perf_counter()
                collected = rig.collect()
                middle = time.perf_counter()
                rig.global_agent.update(collected.batch)
                collecting.append(middle - start)
                learning.append(time.perf_counter() - middle)
            steps = collected.step_count
            weights = sum(each.numpy().nbytes for each in rig.network.variables.values())
        rates = [steps / statistics.median(each[1:]) for each in (learning, collecting)]
        figures = len(pickle.dumps(collected)) / steps, weights / 1e3, *rates
        print(f"| {name} | {' | '.join(f'{each:,.0f}' for each in figures)} |", flush=True)


def main() -> None:
    parts = {each.__name__: each for each in (cartpole, sleepy, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(parts))
    for name in parser.parse_args().only.split(","):
        # A node has room for half of the workers, so both take part.
        with tempfile.TemporaryDirectory() as scratch, Nodes(cpus=1 + (name == "sleepy")) as nodes:
            nodes.add()
            parts[name](nodes, Path(scratch))


if __name__ == "__main__":
    main()
