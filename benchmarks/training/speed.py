"""Runs tfrl and its peers in turn on the same work, and prints median ratios.

python -m benchmarks.training.speed [--only gymnasium,graph] [--rounds 3]

Each peer is installed into a virtual environment of its own under benchmarks/.peers. Run this on
an idle machine. docs/performance.md describes the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ROOT, lines_of, peer_python, tested, tfrl
from benchmarks.training.speed_table import print_table

PEERS = ROOT / "benchmarks/peers"
PEER_SCRIPTS = {"sb3": "sb3", "sbx": "sbx_off_policy", "rejax": "rejax_ppo"}
PEER_SCRIPTS["sample_factory"] = "sample_factory_appo"
SHAPES = {"environment_count": 8, "batch_size": 128, "epoch_count": 4, "minibatch_size": 256}
WIDE = SHAPES | {"environment_count": 64, "minibatch_size": 2048}
# The peers clip gradients, scale each minibatch's advantages, and normalise nothing else.
PLAIN = {
    "env_type": "CartPole-v1",
    "preset": "none",
    "max_gradient_norm": 0.5,
    "advantage_scale": "minibatch",
    "normalize_observations": False,
    "normalize_rewards": False,
}
VECTOR_FORM = {"env_backend": "gymnasium"}
SINGLY = VECTOR_FORM | {"use_vector_form": False}
ON_PENDULUM = {"env_type": "Pendulum-v1", "batch_size": 32, "minibatch_count": 32}
ON_PENDULUM |= {"minibatch_size": 256, "n_step": 1}
# The textbook forms, which are the peers'.
PLAIN_SAC = ON_PENDULUM | {"algorithm": "sac", "critic_normalization": "none", "policy_delay": 1}
PLAIN_DQN = {"algorithm": "dqn", "env_type": "CartPole-v1", "batch_size": 128, "n_step": 1}
PLAIN_DQN |= {"minibatch_count": 32, "minibatch_size": 128}
PLAIN_DQN |= {"dueling": False, "double_q": False, "layer_normalization": False}


class Bench:
    """Each measurement is a method that returns its figures by name."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.seed = 100
        self._best_threads: dict[str, int] = {}

    def sb3(self):
        return {"sb3": self._peer("sb3", SHAPES | {"job": "mlp", "steps": 60_000})}

    def gymnasium(self):
        return {"gymnasium": self._speed(600_000, **VECTOR_FORM)}

    def singly(self):
        return {"singly": self._speed(600_000, **SINGLY)}

    def lander(self):
        return self._beside_sb3("lander", "LunarLander-v3", 200_000, 30_000)

    def hopper(self):
        return self._beside_sb3("hopper", "Hopper-v5", 100_000, 15_000)

    def overlap(self):
        return {
            "singly_overlap": self._speed(600_000, overlap=True, **SINGLY),
            "gymnasium_overlap": self._speed(600_000, overlap=True, **VECTOR_FORM),
            "lander_overlap": self._speed(200_000, overlap=True, env_type="LunarLander-v3"),
            "hopper_overlap": self._speed(100_000, overlap=True, env_type="Hopper-v5"),
        }

    def a3c(self):
        """Each worker has 8 plain environments, and the single one has no process's help."""
        flags = SINGLY | {"algorithm": "a3c", "epoch_count": 1, "minibatch_size": None}
        one = self._speed(400_000, **flags, thread_count=1, process_count=0)
        two = self._speed(600_000, **flags, thread_count=2, environment_count=16)
        return {"a3c_one": one, "a3c_two": two}

    def graph(self):
        return {"graph": self._speed(2_000_000)}

    def unrecorded(self):
        return {"unrecorded": self._speed(2_000_000, show_episodes="none")}

    def rejax(self):
        return {"rejax": self._peer("rejax", SHAPES | {"steps": 1_500_000})}

    def sample_factory(self):
        """In whichever of its two modes is faster: in one process, or with two rollout workers."""
        return {"sample_factory": self._peer("sample_factory", SHAPES | {"steps": 60_000})}

    def wide(self):
        theirs = self._peer("rejax", WIDE | {"steps": 1_500_000})
        return {"wide": self._speed(3_000_000, **WIDE), "rejax_wide": theirs}

    def large(self):
        theirs = self._peer("sb3", SHAPES | {"job": "mlp", "steps": 15_000, "width": 512})
        return {"large": self._speed(60_000, hidden_sizes="512,512", **SINGLY), "sb3_large": theirs}

    def asynchronous(self):
        flags = {"asynchronous": True, "thread_count": 2, "environment_count": 16}
        return {"asynchronous": self._speed(2_500_000, **flags)}

    def lstm(self):
        ours = self._speed(80_000, **VECTOR_FORM, network_has_internal_state=True)
        return {
            "lstm": ours,
            "sb3_lstm": self._peer("sb3", SHAPES | {"job": "lstm", "steps": 5000}),
        }

    def pong(self):
        flags = {"env_type": "PongNoFrameskip-v4", "preset": "auto", "show_episodes": "best"}
        ours = self._speed(5 * 1024, validation_episode_count=0, save_interval_step=10**6, **flags)
        return {
            "pong": ours,
            "sb3_pong": self._peer("sb3", SHAPES | {"job": "pong", "steps": 3072}),
        }

    def td3(self):
        return self._off_policy("td3", ON_PENDULUM | {"algorithm": "td3"}, 64, 20_000, 6000)

    def sac(self):
        return self._off_policy("sac", PLAIN_SAC, 64, 16_000, 6000)

    def sac_large(self):
        return self._off_policy("sac_large", PLAIN_SAC, 256, 6400, 2000)

    def dqn(self):
        return self._off_policy("dqn", PLAIN_DQN, 64, 150_000, 40_000)

    def process(self):
        """Whole training processes with tuned settings, then tests of what they learned."""
        folder, model = self._folder(), str(self._folder() / "model.zip")
        flags = {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_timestep": 100_000}
        empty_cache = {"TFRL_CACHE_DIR": str(self._folder())}
        ours = tfrl("train", flags | {"log_dir": folder, "seed": self.seed}, empty_cache).seconds
        work = {"steps": 100_000, "path": model}
        theirs = self._peer("sb3", work | {"job": "tuned", "seed": self.seed}, timed=True)
        test = [sys.executable, "-m", "benchmarks.evaluation.timed_test", folder, "1000"]
        return {
            "seconds": ours,
            "sb3_seconds": theirs,
            "process_score": tested(folder)["extrinsic_reward"],
            "needed_score": 495,
            "sb3_process_score": self._run_peer("sb3", work | {"job": "score"}, 1)[0],
            "test": float(subprocess.check_output(test)),
            "sb3_test": self._peer("sb3", work | {"job": "evaluation", "episodes": 1000}),
        }

    def auto(self):
        counts = {f"processes_{n}": n for n in ("auto", 0, os.cpu_count())}
        found = {k: self._speed(400_000, **SINGLY, process_count=n) for k, n in counts.items()}
        return {
            "processes_auto": found.pop("processes_auto"),
            "processes_best": max(found.values()),
        }

    def script(self):
        """Seconds for the same run, from a script and from the command line."""
        flags = {"env_type": "Acrobot-v1", "env_backend": "gymnasium", "algorithm": "dqn"}
        flags |= {"max_timestep": 40_000, "seed": self.seed}
        code = f"import tfrl; tfrl.train(None, {flags | {'log_dir': str(self._folder())}})"
        command_seconds = tfrl("train", flags | {"log_dir": self._folder()}).seconds
        return {"command_seconds": command_seconds, "script_seconds": _seconds_of(code)}

    def start(self):
        """Seconds for a run of 512 steps, with an empty compile cache and then with its own."""
        flags = {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_timestep": 512}
        cache, imported = {"TFRL_CACHE_DIR": str(self._folder())}, _seconds_of("import tensorflow")
        cold, warm = (tfrl("train", flags | {"log_dir": self._folder()}, cache) for _ in range(2))
        return {
            "import_seconds": imported,
            "cold_beyond_import": cold.seconds - imported,
            "warm_beyond_import": warm.seconds - imported,
        }

    def scaling(self):
        shorter, short = self._train(400_000)
        longer, long = self._train(4_000_000)
        many, crowded = self._train(1_000_000, environment_count=80)
        return {
            "megabytes": short / 1e6,
            "megabytes_longer": long / 1e6,
            "megabytes_crowded": crowded / 1e6,
            "shorter": shorter,
            "longer": longer,
            "crowded": many,
        }

    def worker(self):
        command = [sys.executable, "-m", "benchmarks.execution.worker_memory"]
        megabytes = float(subprocess.check_output(command))
        return {"worker_megabytes": megabytes, "allowed_megabytes": 100}

    def limits(self):
        return json.loads(
            subprocess.check_output([sys.executable, "-m", "benchmarks.training.limits"])
        )

    def _beside_sb3(self, name: str, env_type: str, steps: int, their_steps: int) -> dict:
        work = SHAPES | {"job": "mlp", "env_type": env_type, "steps": their_steps}
        return {name: self._speed(steps, env_type=env_type), f"sb3_{name}": self._peer("sb3", work)}

    def _off_policy(self, name: str, work: dict, width: int, steps: int, their_steps: int) -> dict:
        flags = work | SINGLY | {"environment_count": 1, "replay_start": work["batch_size"]}
        flags |= {"advantage_scale": None, "max_gradient_norm": 0}
        flags |= {"huber_delta": 1, "max_gradient_norm": 10} if name == "dqn" else {}
        ours = self._speed(steps, hidden_sizes=f"{width},{width}", epoch_count=None, **flags)
        theirs = work | {"job": "off_policy", "width": width, "steps": their_steps}
        return {name: ours, f"sbx_{name}": self._peer("sbx", theirs)}

    def _speed(self, steps: int, **flags: object) -> float:
        return self._train(steps, **flags)[0]

    def _train(self, steps: int, **flags: object) -> tuple[float, int]:
        """Steps per second after the first report, which holds the compiling; and peak memory."""
        folder = self._folder()
        flags = PLAIN | SHAPES | flags | {"max_timestep": steps, "log_dir": folder}
        run = tfrl("train", {name: value for name, value in flags.items() if value is not None})
        first, *_, last = lines_of(folder / "metrics.jsonl")
        seconds = last["wall_time"] - first["wall_time"]
        return (last["global_step"] - first["global_step"]) / seconds, run.peak_bytes

    def _peer(self, peer: str, work: dict, timed: bool = False) -> float:
        """The first round tries one thread and all cores, and later rounds keep the better."""
        key = json.dumps([peer, {k: v for k, v in work.items() if k not in ("path", "seed")}])
        counts = [self._best_threads[key]] if key in self._best_threads else {1, os.cpu_count()}
        figures = {threads: self._run_peer(peer, work, threads)[timed] for threads in counts}
        self._best_threads[key] = (min if timed else max)(figures, key=figures.get)
        return figures[self._best_threads[key]]

    def _run_peer(self, peer: str, work: dict, threads: int) -> tuple[float, float]:
        """The figure that it prints, and the process's seconds."""
        script = PEERS / f"{PEER_SCRIPTS[peer]}.py"
        command = [peer_python(peer), script, json.dumps(work), str(threads)]
        start = time.perf_counter()
        run = subprocess.run(command, text=True, capture_output=True)
        if run.returncode:
            sys.exit(f"{peer} failed:\n{run.stderr}")
        return float(run.stdout.split()[-1]), time.perf_counter() - start

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def _seconds_of(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, cwd=ROOT)
    return time.perf_counter() - start


MEASUREMENTS = [name for name in vars(Bench) if not name.startswith("_")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(MEASUREMENTS), help=", ".join(MEASUREMENTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.only.split(",")) - set(MEASUREMENTS):
        parser.error(f"unknown measurements: {', '.join(unknown)}")
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        for number in range(1, options.rounds + 1):
            bench.seed += 1
            rounds.append({})
            for name in options.only.split(","):
                figures = getattr(bench, name)()
                rounds[-1] |= figures
                print(f"round {number}:", {k: round(v, 1) for k, v in figures.items()}, flush=True)
    print_table(rounds)


if __name__ == "__main__":
    main()
