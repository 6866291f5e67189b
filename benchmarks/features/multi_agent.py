"""Measures self-play and teamwork on PettingZoo's environments, beside Stable-Baselines3.

python -m benchmarks.features.multi_agent [--only tic_tac_toe,connect_four,simple_spread,...]

Each run's result is added to --results, and a run that is there already is not repeated. Every run
is timed, so start this on an idle machine.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, lines_of, peer_python, tfrl

SEEDS = (1, 2, 3, 4, 5)
"""The preset was tuned on other seeds."""
GAMES, EPISODES = 2000, 300
TUTORIAL_STEPS, GAME_STEPS, TEAM_STEPS = 20_480, 300_000, 196_608
PERFECT = f"{ROOT}/examples/minimax.py:perfect"
NO_LIMIT = 10**9

Result = dict[str, float]
Measure = Callable[[str, Callable[[], Result]], Result]


def ours(module: str, seed: int, steps: int, flags: dict, tests: dict[str, dict]) -> Result:
    """tests: the flags of each test, by the statistic that it is for, with an optional label."""
    with tempfile.TemporaryDirectory() as scratch:
        run = {"log_dir": Path(scratch, "run")}
        task = {"env_type": f"{module}:env", "seed": seed, "max_timestep": steps}
        result = {"whole_seconds": tfrl("train", run | task | flags).seconds}
        first, *_, last = lines_of(run["log_dir"] / "metrics.jsonl")
        # The first report follows the compiling.
        learned, seconds = (last[name] - first[name] for name in ("global_step", "wall_time"))
        result |= {"steps": last["global_step"], "speed": learned / seconds}
        for label, own in tests.items():
            tfrl("test", run | own | {"show_episodes": "none"})
            result[label] = lines_of(run["log_dir"] / "test_statistics.log")[-1][label.split()[0]]
        return result


def peer(module: str, seed: int, steps: int, seconds: float = NO_LIMIT) -> Result:
    script = ROOT / "benchmarks/peers/sb3_multi_agent.py"
    command = [peer_python("sb3"), script, module, *map(str, (seed, steps, seconds))]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    result = json.loads(output.splitlines()[-1])
    return result | {"speed": result["steps"] / result["seconds"]}


def tic_tac_toe(measure: Measure, seed: int) -> None:
    tests = {
        f"loss_rate to {name}": {"opponent": opponent, "episode_count": GAMES}
        for name, opponent in {"random": "random", "perfect": PERFECT}.items()
    }
    module = "pettingzoo.classic.tictactoe_v3"
    measure("tfrl", lambda: ours(module, seed, GAME_STEPS, {"self_play": True}, tests))


def connect_four(measure: Measure, seed: int) -> None:
    module, tests = "pettingzoo.classic.connect_four_v3", {"win_rate": {"episode_count": GAMES}}
    flags = {"self_play": True}
    measure("tfrl, short", lambda: ours(module, seed, TUTORIAL_STEPS, flags, tests))
    measure("SB3, equal steps", lambda: peer(module, seed, TUTORIAL_STEPS))
    long = measure("tfrl", lambda: ours(module, seed, 2 * GAME_STEPS, flags, tests))
    measure("SB3, equal time", lambda: peer(module, seed, NO_LIMIT, long["whole_seconds"]))


def teamwork(module: str, variants: dict[str, dict]) -> Callable[[Measure, int], None]:
    def task(measure: Measure, seed: int) -> None:
        tests = {"team_return": {"episode_count": EPISODES}}
        for name, flags in variants.items():
            measure(name, lambda flags=flags: ours(module, seed, TEAM_STEPS, flags, tests))
        measure("SB3", lambda: peer(module, seed, TEAM_STEPS))

    return task


TASKS = {
    "tic_tac_toe": tic_tac_toe,
    "connect_four": connect_four,
    "simple_spread": teamwork("mpe2.simple_spread_v4", {"tfrl": {}}),
    "speaker_listener": teamwork(
        "mpe2.simple_speaker_listener_v4",
        {"tfrl": {}, "tfrl, central critic": {"central_critic": True}},
    ),
}


def print_table(results: list[dict]) -> None:
    for task, learner in dict.fromkeys((each["task"], each["learner"]) for each in results):
        own = [each for each in results if (each["task"], each["learner"]) == (task, learner)]
        print(f"{task}: {learner}")
        for name in own[0]["figures"]:
            values = [each["figures"][name] for each in own]
            print(f"  {name}: {', '.join(f'{x:.5g}' for x in values)}; mean {np.mean(values):.5g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(TASKS))
    parser.add_argument("--seeds", default=",".join(map(str, SEEDS)))
    parser.add_argument("--results", type=Path, default=ROOT / "logs/multi_agent.jsonl")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    for task in options.only.split(","):
        for seed in map(int, options.seeds.split(",")):

            def measure(learner: str, run: Callable[[], Result], task=task, seed=seed) -> Result:
                about = {"task": task, "learner": learner, "seed": seed}
                for line in lines_of(options.results):
                    if about.items() <= line.items():
                        return line["figures"]
                figures = run()
                with options.results.open("a") as file:
                    file.write(json.dumps(about | {"figures": figures}) + "\n")
                return figures

            TASKS[task](measure, seed)
    print_table(lines_of(options.results))


if __name__ == "__main__":
    main()
