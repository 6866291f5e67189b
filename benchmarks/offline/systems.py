"""The systems that the benchmarks of logs use: each one's log, and its true score for a run."""

import csv
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import tfrl
from benchmarks import harness
from benchmarks.harness import ROOT
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder

DRYER = runpy.run_path(str(ROOT / "examples/dryer.py"))
SAC_BUDGET, GAMMA = 200_000, 0.99


class System(NamedTuple):
    make: Callable[[], gym.Env]
    write_log: Callable[[Path, int], None]
    """Takes the file and a seed."""
    flags: dict[str, Any]
    episode_count: int


def write_episodes(path: Path, env: gym.Env, rule: Any, decisions: int, seed: int) -> None:
    """Each episode ends on a row without an action, which holds its last observation."""
    generator, episode = np.random.default_rng(seed), 0
    counts = {"obs": env.observation_space.shape[0], "action": int(np.prod(env.action_space.shape))}
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        names = [f"{name}[{i}]" for name, count in counts.items() for i in range(count)]
        writer.writerow(["episode", *names, "reward", "terminated"])
        while decisions > 0:
            seen, is_over = env.reset(seed=seed * 100_000 + episode)[0], False
            while not is_over:
                action = rule(seen, generator)
                following, reward, terminated, truncated, _ = env.step(action)
                writer.writerow([episode, *seen, *np.ravel(action), reward, int(terminated)])
                seen, is_over, decisions = following, terminated or truncated, decisions - 1
            writer.writerow([episode, *seen, *[""] * (counts["action"] + 2)])
            episode += 1


def mostly_random(seen: np.ndarray, generator: np.random.Generator) -> int:
    """70% of its actions are random. The rest would balance the pole for all 500 steps."""
    if generator.random() < 0.7:
        return int(generator.integers(2))
    return int(seen @ (0.01, 0.03, 1, 0.3) > 0)


def weak_swing(seen: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Half the torque of a rule that swings the pendulum up and holds it, and noise."""
    cosine, sine, speed = seen
    energy = speed**2 / 30 + cosine - 1
    holding = -10 * np.arctan2(sine, cosine) - 2 * speed
    torque = np.clip(holding if cosine > 0.85 else -8 * energy * np.sign(speed), -2, 2)
    return np.clip([torque / 2 + generator.normal()], -2, 2).astype(np.float32)


def wandering_swing(seen: np.ndarray, generator: np.random.Generator) -> int:
    """Acrobot: half of its actions are random, and the others pump energy in."""
    return int(generator.integers(3)) if generator.random() < 0.5 else 2 * int(seen[5] > 0)


def write_hopper_replay(path: Path, seed: int) -> None:
    """All that SAC has played when half of its budget is spent."""
    folder = path.with_suffix(".sac")
    flags = {"algorithm": "sac", "preset": "general", "max_timestep": SAC_BUDGET, "seed": seed}
    flags |= {"log_dir": folder, "show_episodes": "none", "validation_episode_count": 0}
    tfrl.train(
        "Hopper-v5", flags, on_update=lambda x: x.global_step >= SAC_BUDGET // 2, isolate=True
    )
    name = Checkpoints(RunFolder(folder)).latest().replay_file
    with np.load(folder / "checkpoints" / name) as stored:
        arrays = dict(stored)
    episodes, starts, lengths = (arrays[f"trajectory/{k}"] for k in ("episode", "start", "length"))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        names = [f"obs[{i}]" for i in range(11)] + [f"action[{i}]" for i in range(3)]
        writer.writerow(["episode", *names, "reward", "terminated"])
        for episode in np.unique(episodes):
            for start, length in zip(
                *(x[episodes == episode] for x in (starts, lengths)), strict=True
            ):
                for row in range(start, start + length):
                    seen, action = arrays["observation/0"][row], arrays["action/numbers"][row]
                    outcome = arrays["reward"][row], int(arrays["terminated"][row])
                    writer.writerow([episode, *seen, *action.clip(-1, 1), *outcome])
            writer.writerow([episode, *arrays["observation/0"][start + length], *[""] * 5])


def _played(name: str, rule: Any, decisions: int, episode_count: int) -> System:
    def write(path: Path, seed: int) -> None:
        write_episodes(path, gym.make(name), rule, decisions, seed)

    return System(lambda: gym.make(name), write, {}, episode_count)


SYSTEMS = {
    "dryer": System(
        lambda: DRYER["Dryer"](5000),
        lambda path, seed: DRYER["write_log"](path, seed=seed),
        {"action_columns": "FV103_Steam_OP", "reward_column": "KPI"},
        10,
    ),
    "cartpole": _played("CartPole-v1", mostly_random, 50_000, 50),
    "pendulum": _played("Pendulum-v1", weak_swing, 50_000, 100),
    "acrobot": _played("Acrobot-v1", wandering_swing, 50_000, 50),
    "hopper": System(lambda: gym.make("Hopper-v5"), write_hopper_replay, {}, 30),
}


def log_of(name: str, seed: int, folder: Path) -> Path:
    """It is written once."""
    if not (path := folder / f"{name}_{seed}.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        SYSTEMS[name].write_log(partial := path.with_suffix(".partial"), seed)
        partial.rename(path)
    return path


def train(name: str, log: Path, run: Path, flags: dict[str, Any]) -> float:
    """By the command. Returns its seconds."""
    given = {"demonstrations": log, "log_dir": run} | SYSTEMS[name].flags | flags
    return harness.tfrl("train", given).seconds


def true_scores(name: str, run: Path, checkpoint: str = "latest") -> dict[str, float]:
    """The policy's means on the system itself, under the names of the estimates' measures."""
    system, policy = SYSTEMS[name], tfrl.load_policy(run, checkpoint)
    env, episodes = system.make(), []
    for number in range(system.episode_count):
        seen, rewards, is_over = env.reset(seed=10**9 + number)[0], [], False
        policy.reset()
        while not is_over:
            seen, reward, terminated, truncated, _ = env.step(policy.act(seen))
            rewards.append(reward)
            is_over = terminated or truncated
        episodes.append(np.array(rewards))
    return {
        "return": float(np.mean([each.sum() for each in episodes])),
        "discounted return": float(np.mean([x @ GAMMA ** np.arange(len(x)) for x in episodes])),
        "reward per step": float(np.concatenate(episodes).mean()),
    }
