"""Checks that a change to the code leaves seeded runs as they were, bit for bit.

git worktree add ../before <commit>
python benchmarks/same_results.py ../before [--only ppo,td3] [--scratch folder]

Both trees train every run below. Both then test and resume the other tree's folder, and this tree
exports it. With --scratch, the other tree's results are kept for the next comparison.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import ROOT, lines_of

STEPS = 768
COMMON = {
    "env_type": "CartPole-v1",
    "preset": "none",
    "seed": 3,
    "hidden_sizes": "16,16",
    "environment_count": 4,
    "batch_size": 16,
    "minibatch_size": 32,
    "max_timestep": STEPS,
    "validation_episode_count": 2,
    "max_episode_steps": 40,
    "show_episodes": "none",
}
CONTINUOUS = {"env_type": "Pendulum-v1"}
OFF_POLICY = CONTINUOUS | {"algorithm": "td3", "replay_start": 256, "minibatch_count": 4}
MEMORY = {"network_has_internal_state": True, "recurrent_size": 8}
REPLAY = {"replay_mean": 1.5, "replay_sequence_length": 4}
RUNS = {
    "ppo": {},
    "ppo_continuous": CONTINUOUS | {"value_loss": "pvo", "learning_rate_schedule": "linear"},
    "ppo_gymnasium": {"env_backend": "gymnasium", "thread_count": 2, "action_repeat": 2},
    "ppo_masks": {"env_type": "examples/tic_tac_toe.py:make"},
    "ppo_pixels": {"env_type": "MiniGrid-Empty-5x5-v0", "epoch_count": 1},
    "ppo_memory": MEMORY | {"history_input": True},
    "a2c": {"algorithm": "a2c", "minibatch_size": "auto", "use_GAE": False, "n_step": 3},
    "a3c": {"algorithm": "a3c", "thread_count": 1, "minibatch_size": "auto"},
    "sac": OFF_POLICY | {"algorithm": "sac"},
    "dqn": OFF_POLICY | {"algorithm": "dqn", "env_type": "CartPole-v1"},
    "self_play": {"env_type": "classic/tictactoe-v3", "self_play": True},
    "ddpg": OFF_POLICY | {"algorithm": "ddpg", "action_noise": "ornstein_uhlenbeck"},
    "td3": OFF_POLICY | {"n_step": 3, "replay_priority": "value_error"},
    "hindsight": OFF_POLICY | {"env_type": "PointReach-v0", "hindsight": True},
    "novelty": {"env_type": "Rooms-v0", "intrinsic_reward": True},
    "replay": REPLAY | {"replay_priority": "curiosity", "constraining_replay": True},
    "auxiliary": {"env_type": "Foraging-v0", "auxiliary_tasks": "reward_prediction,value_replay"},
    "ensemble": {"ensemble_repeats": "1,2"},
    "combined": MEMORY | REPLAY | {"intrinsic_reward": True, "auxiliary_tasks": "value_replay"},
}
TEST = {"episode_count": 5, "greedy": False, "show_episodes": "none"}


def in_tree(tree: Path, *arguments: object) -> None:
    """Runs this file's `play` with that tree's package."""
    command = [sys.executable, __file__, "--play", *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": str(tree)}
    subprocess.run(command, cwd=tree, env=variables, stdout=subprocess.DEVNULL, check=True)


def play(folder: Path, name: str, origin: Path) -> None:
    """Trains into `first`, then tests and resumes a copy of the origin's `first`."""
    import tfrl

    first, resumed = folder / "first", folder / "resumed"
    tfrl.train(config=COMMON | RUNS[name] | {"log_dir": first})
    shutil.copytree(origin / "first", resumed)
    if origin != folder:
        tfrl.export(resumed)
    episodes = tfrl.test(resumed, TEST).episodes
    tfrl.train(config={"log_dir": resumed, "resume": True, "max_timestep": STEPS + 256})
    (folder / "test.json").write_text(json.dumps(episodes))


def differences(old: Path, new: Path) -> list[str]:
    found = []
    for path in sorted(old.glob("*/checkpoints/*.npz")):
        before, after = np.load(path), np.load(new / path.relative_to(old))
        names = set(before) - {"header"}
        if not all(k in after and before[k].tobytes() == after[k].tobytes() for k in names):
            found.append(str(path.relative_to(old)))
    for path in sorted(old.glob("*/performance/*.log")):
        if lines_of(path) != lines_of(new / path.relative_to(old)):
            found.append(str(path.relative_to(old)))
    if (old / "test.json").read_text() != (new / "test.json").read_text():
        found.append("test results")
    return found


def compare(other: Path, scratch: Path, name: str) -> list[str]:
    old, new = scratch / name / "old", scratch / name / "new"
    shutil.rmtree(new, ignore_errors=True)
    if not (old / "test.json").exists():
        shutil.rmtree(old, ignore_errors=True)
        in_tree(other, old, name, old)
    in_tree(ROOT, new, name, old)
    return differences(old, new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", default=",".join(RUNS))
    parser.add_argument("--scratch", type=Path)
    arguments, is_same = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        for name in arguments.only.split(","):
            found = compare(arguments.other.resolve(), scratch, name)
            print(f"{name}: {'differs in ' + ', '.join(found) if found else 'same'}", flush=True)
            is_same &= not found
    sys.exit(not is_same)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--play"]:
        play(Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
    else:
        main()
