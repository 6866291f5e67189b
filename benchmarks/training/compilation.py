"""Times one update of each kind of network, with XLA and with plain graphs.

python -m benchmarks.training.compilation

`--compilation=auto` follows what this shows.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import lines_of, tfrl

PONG = {"env_type": "ALE/Pong-v5", "batch_size": 32, "epoch_count": 1, "max_timestep": 768}
NETWORKS = {
    "mlp": {"env_type": "CartPole-v1", "preset": "none", "max_timestep": 40_000},
    "lstm": {"env_type": "CartPoleHiddenVelocity-v1", "max_timestep": 4096},
    "small_cnn": {"env_type": "MiniGrid-DoorKey-5x5-v0", "max_timestep": 6144},
    "nature_cnn": PONG,
    "impala": PONG | {"network_configuration": "impala"},
}


def update_milliseconds(flags: dict) -> float:
    """Without the first report, which holds the compiling."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"log_dir": folder, "show_episodes": "none", "validation_episode_count": 0}
        tfrl("train", flags | quiet)
        first, *later = lines_of(Path(folder, "metrics.jsonl"))
    updates = later[-1]["update_count"] - first["update_count"]
    return 1000 * sum(row["time_learning"] for row in later) / updates


if __name__ == "__main__":
    print("| Network | XLA, ms an update | Plain graph |\n|---|---|---|")
    for name, network in NETWORKS.items():
        times = [update_milliseconds(network | {"compilation": mode}) for mode in ("xla", "graph")]
        print(f"| {name} | {times[0]:,.0f} | {times[1]:,.0f} |", flush=True)
