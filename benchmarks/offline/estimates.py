"""The table of estimates in docs/features/logs.md: `tfrl test` on a log, against the true system.

python -m benchmarks.offline.estimates [--only dryer,hopper] [--seed 403]

Each system has one log and five policies, of which two have learned to do badly. An estimate counts
even where the verdict is that the log cannot tell. Runs are kept in logs/offline.
"""

import argparse

from scipy.stats import spearmanr

from benchmarks import harness
from benchmarks.offline import systems
from benchmarks.offline.scores import FOLDER

_SHORT = {"max_timestep": 6000, "validation_episode_count": 0}
_WRONG_WAY = _SHORT | {"extrinsic_reward_manipulator": "scale:-1"}
POLICIES = {
    "iql": {"algorithm": "iql"},
    "timid": _SHORT | {"advantage_exponent": 0.3},
    "bc": {"algorithm": "bc"},
    "worse": _WRONG_WAY | {"advantage_exponent": 0.3},
    "worst": _WRONG_WAY,
}


def pair(name: str, policy: str, seed: int) -> tuple[dict, float]:
    """The estimate, and the truth in the same measure."""
    run = FOLDER / f"{name}_{policy}_{seed}"
    systems.train(name, systems.log_of(name, seed, FOLDER), run, POLICIES[policy] | {"seed": seed})
    harness.tfrl("test", {"log_dir": run})
    found = harness.lines_of(run / "test_statistics.log")[-1]["estimate"]
    return found, systems.true_scores(name, run)[found["measure"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="dryer,cartpole,pendulum,acrobot,hopper")
    parser.add_argument("--seed", type=int, default=403)
    options = parser.parse_args()
    print("| Log | Policy | The log's | True | Estimate | Interval | Outside | Verdict |")
    for name in options.only.split(","):
        pairs = []
        for policy in POLICIES:
            found, truth = pair(name, policy, options.seed)
            pairs.append((found["estimate"], truth))
            figures = " | ".join(f"{x:.3g}" for x in (found["logged"], truth, found["estimate"]))
            interval = f"{found['estimate_low']:.3g} to {found['estimate_high']:.3g}"
            is_false = found["verdict"] == "better" and truth < found["logged"]
            is_covered = found["estimate_low"] <= truth <= found["estimate_high"]
            interval += " (misses)" * (not is_covered)
            verdict = f"{found['outside_share']:.1%} | {found['verdict']}"
            verdict += " (FALSE GAIN)" * is_false
            print(
                f"| {name} | {policy} | {figures} | {interval} | {verdict} |",
                flush=True,
            )
        print(f"{name}: rank correlation {spearmanr(pairs).statistic:.2f}", flush=True)


if __name__ == "__main__":
    main()
