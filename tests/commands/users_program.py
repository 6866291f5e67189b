"""What test_wheel.py runs on the installed package. Its argument is a tiny run's flags, as JSON.

All that needs a fresh import of TensorFlow is here, so that one import serves. Each command runs
in a fork from before TensorFlow has started.
"""

import contextlib
import gc
import importlib.metadata
import json
import logging
import os
import signal
import sys
from pathlib import Path

import numpy as np
from absl import flags

import tfrl
from tests.support.envs.basic import Corridor
from tfrl.system.tensorflow_setup import import_modules


class Mine(Corridor):
    """A class of the main script, which the drawing process cannot import."""


def train_by_command(name, settings):
    """Runs the installed `tfrl train`, and gives what it has printed."""
    (entry,) = importlib.metadata.distribution("tfrl").entry_points.select(name="tfrl")
    if not (child := os.fork()):
        given = [f"--{flag}={value}" for flag, value in settings.items()]
        with open(f"{name}.txt", "w") as file, contextlib.redirect_stdout(file):
            status = entry.load()(["train", f"--log_dir={name}", *given])
        os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    return Path(f"{name}.txt").read_text()


def check_the_compile_cache_is_reused_survives_damage_and_changes_nothing(tiny):
    def run(name):
        train_by_command(name, tiny | {"compilation": "xla"})
        with np.load(f"{name}/checkpoints/best.npz") as stored:
            weights = stored["actor/head/0"].tolist()
        return weights, {path: path.stat().st_mtime_ns for path in Path().glob("a cache/*/*")}

    weights, cached = run("first")
    assert len(cached) == 2 and run("second") == (weights, cached)
    for path in cached:
        path.write_bytes(path.read_bytes()[:3000])
    assert run("damaged")[0] == weights


def check_the_examples_of_the_seams_learn():
    settings = {
        "env_type": "CartPole-v1",
        "algorithm": "custom_algorithm.py:AdvantageWeighted",
        "loss_terms": "kl_penalty.py:KlPenalty",
        "max_timestep": 12000,
        "show_episodes": "none",
    }
    assert "preset cartpole" in train_by_command("examples", settings)
    last = json.loads(Path("examples/metrics.jsonl").read_text().splitlines()[-1])
    assert last["kl_penalty_loss"] > 0 and last["validation_extrinsic_reward"] > 60
    assert Path("examples/index.html").exists()


def check_a_script_trains_twice_and_its_process_stays_its_own(tiny):
    flags.DEFINE_integer("seed", 7, "The program's own.")
    handler = signal.getsignal(signal.SIGINT)
    settings = {name: value for name, value in tiny.items() if name != "env_type"}
    first = tfrl.train(Mine, settings)
    second = tfrl.train(Mine, settings | {"show_episodes": "best"})
    assert first.log_dir != second.log_dir and first.best_score == second.best_score
    assert list(second.log_dir.glob("episodes/*/episode.gif"))
    assert flags.FLAGS["seed"].value == 7 and "gamma" not in flags.FLAGS
    assert not flags.FLAGS.is_parsed()
    assert handler is signal.getsignal(signal.SIGINT) and not logging.getLogger("tfrl").handlers
    assert "TF_NUM_INTEROP_THREADS" not in os.environ and not gc.get_freeze_count()
    assert "ray" not in sys.modules


if __name__ == "__main__":
    assert Path(tfrl.__file__).is_relative_to(Path.cwd() / "site")
    assert tfrl.train and "tensorflow" not in sys.modules
    import_modules()
    tiny = json.loads(sys.argv[1])
    check_the_compile_cache_is_reused_survives_damage_and_changes_nothing(tiny)
    check_the_examples_of_the_seams_learn()
    check_a_script_trains_twice_and_its_process_stays_its_own(tiny)
