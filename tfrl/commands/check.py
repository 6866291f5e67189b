"""`tfrl check`: shows how tfrl sees an environment, and looks for faults in it."""

import math
import threading
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tfrl.algorithms.acting.compiler import load_tensorflow
from tfrl.algorithms.agent_config import AgentConfig
from tfrl.commands.startup import contract, fitting, games, logs, preflight
from tfrl.config.fields import parse_values
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.contract import verdict
from tfrl.environment.contract.values import ValueCheck
from tfrl.environment.episodes import Ending
from tfrl.environment.probe import describe, play_randomly, probe_start
from tfrl.environment.screens.frame_capture import FrameCapture, rendering_failed
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_runner
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.experience.log import HELD_OUT
from tfrl.networks.plan import plan_network
from tfrl.offline.estimation.estimator import Estimator
from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.reading.source import describe_parts
from tfrl.runs.opening import check_environment_is_named
from tfrl.runs.settings.memory import check_agent_fits, check_before_probing
from tfrl.runs.settings.resolve import Resolved, resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import EnvironmentFailure, last_line
from tfrl.system.files import user_path
from tfrl.system.messages import log
from tfrl.system.processes.parent import ChildProcess
from tfrl.training.demonstrations.source import DemonstrationSource
from tfrl.training.evaluations import TAKING_TURNS

_EPISODES, _MAX_STEPS = 5, 1000
_LARGE, _TINY = 100.0, 1e-3


def check(flags: Mapping[str, Any], interrupt: threading.Event) -> bool:
    """Prints the findings, and returns False on a fault. Odd scales and no pictures are notes."""
    resolved = resolve(flags)
    config = resolved.config
    check_environment_is_named(parse_values(TrainConfig, flags), config)
    check_before_probing(config, trains=False)
    supervisor = Supervisor(config.environment, interrupt)
    if config.environment.is_absent:
        return _check_log(resolved, flags, supervisor)
    with supervisor.watch():
        spec = describe(config.environment, config.network.parameters_type)
        config = fitting.fit_to_spaces(resolved, config.agent.acting_in(spec), flags).config
        return _check(config, config.agent.acting_in(spec), supervisor)


def _check_log(resolved: Resolved, flags: Mapping[str, Any], supervisor: Supervisor) -> bool:
    log.info(resolved.config.demonstrations.demonstrations)
    resolved, data, spec = logs.fit_new_run(resolved, flags, supervisor)
    config = resolved.config
    lines = [] if spec.config.columns else preflight.describe_heads(config, spec)
    for line in (*lines, describe_parts(data), *_describe_network(config.agent, spec)):
        log.info(f"  {line}")
    if doubt := Estimator(Evidence(data, HELD_OUT, spec, config.returns.gamma), 0, 0, "").doubt:
        log.info(f"Note: The log cannot tell whether a policy would do better: {doubt}.")
    log.info("No faults found.")
    return True


def _check(config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor) -> bool:
    preflight.check_compatible(config, spec)
    check_agent_fits(config, spec)
    neighbours = contract.training_neighbours(config)
    spec, findings = contract.examine(spec, neighbours, supervisor, _MAX_STEPS)
    log.info(f"{config.environment.env_type}\n  Back end: {choose_backend(spec)}")
    for line in [*preflight.describe_heads(config, spec), *_describe_network(config.agent, spec)]:
        log.info(f"  {line}")
    if user_path(config.demonstrations.demonstrations).is_file():  # Says how its columns are read.
        run, has_memory = config.run, config.network.network_has_internal_state
        DemonstrationSource(
            config.demonstrations, spec, run.seed, (), supervisor, has_memory
        ).load()
    play = _RandomPlay(with_opponents(spec, (), ""))
    log.info(f"Random play\n  Returns: {', '.join(f'{each:.4g}' for each in play.returns)}")
    for line in games.describe_returns(spec, play.endings):
        log.info(f"    {line}")
    log.info(f"  Lengths: {', '.join(map(str, play.lengths))}")
    log.info(f"Pictures\n  {_describe_screens(spec)}")
    in_training = contract.training_faults(config, spec)
    faults = [*play.faults.values(), in_training]
    remarks = play.remarks(config) + games.remarks(config, spec)
    remarks += filter(None, (each.actions.naming_hint for each in spec.lineup.policies))
    if findings:
        faults += [verdict.normalization_fault(findings), *verdict.input_faults(spec, findings)]
        remarks += verdict.warnings_of(spec, findings)
    if spec.interference and not in_training:
        remarks.append(f"The environment {spec.interference}. {TAKING_TURNS}")
    for feature in config.features:
        if feature.is_on:
            feature.check_training(spec)
        else:
            remarks += feature.remarks(spec)
    for remark in remarks:
        log.info(f"Note: {remark}")
    faults = [each for each in faults if each]
    for fault in faults:
        log.info(f"FAULT: {fault}")
    log.info(f"Faults found: {len(faults)}." if faults else "No faults found.")
    return not faults


class _RandomPlay:
    """Plays a few random episodes, and collects their returns, scales and faults."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._largest = dict.fromkeys(spec.observations.arrays, 0.0)
        self._rewards: list[float] = []
        self._has_ended = False
        self._values = ValueCheck(spec.observations, is_strict=True)
        self.returns: list[float] = []
        self.endings: list[Ending] = []
        self.lengths: list[int] = []
        self.faults: dict[tuple[str, str], str] = {}
        with closing(open_runner(spec, spec.config.env_type)) as runner:
            for number in range(_EPISODES):
                self._play(runner, number)

    def remarks(self, config: TrainConfig) -> list[str]:
        remarks = []
        for plan in plan_network(config.network, self._spec.observations).heads:
            head, largest = plan.head, self._largest.get(plan.head, 0)
            is_odd = largest > _LARGE or 0 < largest < _TINY
            if head.kind == "number" and not plan.is_pixels and is_odd:
                remarks.append(
                    f"'{head.name}' has an odd scale, up to {largest:.3g}. "
                    "Keep --normalize_observations on."
                )
        # A turn's reward sums those of all agents, which may cancel out.
        own = [x for each in self.endings if each.moves for x in each.moves.rewards]
        largest = max(map(abs, filter(math.isfinite, own or self._rewards)), default=0)
        if largest > _LARGE or 0 < largest < _TINY:
            remarks.append(
                f"Rewards have an odd scale, up to {largest:.3g}. Keep --normalize_rewards on."
            )
        if not largest:
            remarks.append("Random play found no reward, so learning may be slow to start.")
        if len({"success" in each.statistics for each in self.endings}) > 1:
            remarks.append("Only some episodes report their success. The others count as failures.")
        if not self._has_ended and not self._spec.step_limit:
            remarks.append(
                f"No episode ended within {_MAX_STEPS} decisions. Consider --max_episode_steps."
            )
        return remarks

    def _play(self, runner: EnvRunner, number: int) -> None:
        first = len(self._rewards)
        for result in play_randomly(runner, number, _MAX_STEPS):
            when = f" at step {runner.step_count} of episode {number}"
            is_used = not (result and result.is_over and result.terminated)
            for fault in self._values.faults(runner.observation, is_used):
                message = fault.message("The environment", when)
                self.faults.setdefault((fault.head, fault.what), message)
            for head, largest in self._largest.items():
                sizes = np.abs(runner.observation[head.name].astype(float))
                self._largest[head] = sizes[np.isfinite(sizes)].max(initial=largest)
            if result and not np.isfinite(result.raw_reward):
                self.faults.setdefault(("", ""), f"The reward is {result.raw_reward}{when}.")
            elif result:
                self._rewards.append(result.raw_reward)
                self._has_ended |= result.is_over
        self.endings.append(runner.ending())
        self.returns.append(sum(self._rewards[first:]))
        self.lengths.append(runner.step_count)


def _describe_network(config: AgentConfig, spec: EnvironmentSpec) -> list[str]:
    load_tensorflow(config, spec)
    network = config.make_network(spec)
    count = sum(math.prod(each.shape) for each in network.variables.values() if each.trainable)
    summary, *details = network.model.describe()
    return [f"Network: {count:,} weights, {summary}", *(f"  {line}" for line in details)]


class _ScreenTest:
    """Tries rendering in a child process, since a renderer without a display may crash."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._runner = open_runner(spec, spec.config.env_type, render=True)

    def describe(self) -> str:
        runner = self._runner
        runner.reset(probe_start(runner.spec, 0))
        capture = FrameCapture(runner.env, runner.spec, max_frames=2)
        capture.add_frame(0)
        _, *screens = capture.captured.frames[0]
        names = ("RGB", "ASCII", "its own heatmap", "a map for the critic")
        found = [name for name, screen in zip(names, screens, strict=True) if screen is not None]
        listed = ", ".join(found) or "but it is empty"
        return capture.captured.problem or f"Rendering works: {listed}."

    def close(self) -> None:
        self._runner.close()


def _describe_screens(spec: EnvironmentSpec) -> str:
    with closing(ChildProcess(_ScreenTest, spec, silent=True)) as child:
        try:
            return child.call("describe")
        except EnvironmentFailure as error:
            return rendering_failed(last_line(error))
