"""The environment contract: what its checks cost, and that no sound environment fails them.

python -m benchmarks.environment.contract cost   # a share of PPO's time on CartPole; target 3%
python -m benchmarks.environment.contract sound  # every registered environment that can be made
"""

import argparse
import contextlib
import importlib
import statistics
import sys
import time
import warnings
from unittest import mock

import gymnasium as gym
import numpy as np

from tfrl.algorithms.acting.compiler import load_tensorflow
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.environment.contract.values import ActionSpaceWatch, ValueCheck
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.environment.probe import describe, play_randomly
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.executors import ThreadExecutor
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.observations import ObservationHead
from tfrl.system.errors import CannotOpen, UserError, last_line
from tfrl.system.seeds import Purpose
from tfrl.training.agents.global_agent import make_global_agent
from tfrl.training.workers import WorkerAssignment

TARGET = 0.03
ROUNDS = 300


@contextlib.contextmanager
def without_checks():
    with (
        mock.patch.object(ValueCheck, "enforce", lambda *_: None),
        mock.patch.object(ActionSpaceWatch, "check", lambda _: None),
        mock.patch.object(ObservationHead, "convert", lambda head, x, *_: np.array(x, head.dtype)),
    ):
        yield


def cost() -> bool:
    """Alternates rounds with and without the checks, so that the machine's drift cancels."""
    flags = {"env_type": "CartPole-v1", "preset": "none", "use_vector_form": False}
    config = resolve(flags | {"learning_rate": 0}).config  # Short episodes cost the most.
    spec = describe(config.environment, "float32")
    start = time.perf_counter()
    survey(spec, Neighbours.SAME_PROCESS)
    print(f"The survey at the start takes {time.perf_counter() - start:.3f} s.")
    load_tensorflow(config.agent, spec)
    agent, count = make_global_agent(config.agent, spec), config.run.environment_count
    source = EpisodeSource(EpisodePlan(1, Purpose.TRAINING), count)
    assignment = WorkerAssignment(0, range(count), "gymnasium", source, 0, True)
    with ThreadExecutor(Supervisor(config.environment)) as executor:
        (worker,) = executor.make_workers(agent, [assignment])

        def seconds() -> float:
            start = time.perf_counter()
            agent.update(worker.manager.collect().batch)
            return time.perf_counter() - start

        seconds()
        shares = []
        for _ in range(ROUNDS):
            with without_checks():
                unchecked = seconds()
            shares.append(seconds() / unchecked - 1)
    low, share, high = statistics.quantiles(shares, n=4)
    print(f"The checks add {share:.1%} to a round (quartiles {low:.1%} to {high:.1%}).")
    return share < TARGET


def sound(patterns: list[str]) -> bool:
    warnings.simplefilter("ignore")
    for family in ("minigrid", "gymnasium_robotics", "ale_py"):
        with contextlib.suppress(ImportError):
            importlib.import_module(family)
    counts = dict.fromkeys(("passed", "warned", "refused", "cannot be made"), 0)
    for name in [each for each in gym.registry if all(part in each for part in patterns)]:
        outcome, text = examine(name)
        counts[outcome] += 1
        if outcome != "passed":
            print(f"{name}: {outcome}. {text[:200]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return not counts["refused"]


def examine(name: str) -> tuple[str, str]:
    try:
        spec = describe(resolve({"env_type": name}).config.environment, "float32")
        findings = survey(spec, Neighbours.SAME_PROCESS)
        with contextlib.closing(EnvRunner(spec, name)) as runner:
            faults = [
                fault
                for result in play_randomly(runner, 0, 100)
                for fault in spec.value_check.faults(
                    runner.observation, not (result and result.terminated)
                )
            ]
    except CannotOpen as error:
        return "cannot be made", last_line(error.__cause__)
    except UserError as error:
        is_incomplete = any(each in str(error) for each in ("lacks a package", "--env_kwargs"))
        return "cannot be made" if is_incomplete else "refused", str(error)
    refusals = [findings.interference, verdict.normalization_fault(findings)]
    refusals += verdict.input_faults(spec, findings)
    if refusal := "".join(refusals + [each.what for each in faults if each.is_fatal]):
        return "refused", refusal
    warned = [*verdict.warnings_of(spec, findings), *(each.message("It", "") for each in faults)]
    return ("warned", warned[0]) if warned else ("passed", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("cost", "sound"))
    parser.add_argument("patterns", nargs="*", help="only the ids that contain these")
    arguments = parser.parse_args()
    sys.exit(not (cost() if arguments.part == "cost" else sound(arguments.patterns)))
