"""`tfrl check`: shows how tfrl sees an environment, and looks for faults in it."""

import threading
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tfrl.config.resolve import resolve
from tfrl.config.schema import TrainConfig
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.filming import Camera, rendering_failed
from tfrl.environment.nesting import pick
from tfrl.environment.observations import ObservationHead
from tfrl.environment.player import Player
from tfrl.environment.probe import describe, play_randomly, probe_start, replays_exactly
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.errors import EnvironmentFailure, last_line
from tfrl.networks.plan import plan_network
from tfrl.notices import log
from tfrl.processes import ChildProcess
from tfrl.runtime import preflight
from tfrl.runtime.memory_check import check_agent_fits, check_before_probing

_EPISODES, _MOST_STEPS = 5, 1000
_LARGE, _TINY = 100.0, 1e-3


def check(flags: Mapping[str, Any], interrupt: threading.Event) -> bool:
    """False if there is a fault. Odd scales and missing pictures are only remarks."""
    config = resolve(flags).config
    check_before_probing(config, trains=False)
    with preflight.watch(Supervision(config.environment, interrupt)):
        return _check(config)


def _check(config: TrainConfig) -> bool:
    spec = describe(config.environment, config.network.parameters_type)
    preflight.check_fit(config, spec)
    check_agent_fits(config, spec)
    log.info(f"{config.environment.env_type}\n  Back end: {choose_backend(spec)}")
    for line in [*preflight.describe_heads(config, spec), *_describe_network(config, spec)]:
        log.info(f"  {line}")
    trial = _Trial(spec)
    log.info(f"Random play\n  Returns: {', '.join(f'{each:.4g}' for each in trial.returns)}")
    log.info(f"  Lengths: {', '.join(map(str, trial.lengths))}")
    log.info(f"Pictures\n  {_describe_screens(spec)}")
    if not trial.faults and not replays_exactly(spec):
        log.info("  A seed does not repeat an episode, so filming is live and tests will vary.")
    for remark in trial.remarks(config):
        log.info(f"Note: {remark}")
    for fault in trial.faults.values():
        log.info(f"FAULT: {fault}")
    log.info(f"Faults found: {len(trial.faults)}." if trial.faults else "No faults found.")
    return not trial.faults


class _Trial:
    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec
        self._largest = dict.fromkeys(spec.observations.heads, 0.0)
        self._rewards: list[float] = []
        self._has_ended = False
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.faults: dict[tuple[str, str], str] = {}
        with closing(Player(spec, spec.config.env_type)) as player:
            for number in range(_EPISODES):
                self._play(player, number)

    def remarks(self, config: TrainConfig) -> list[str]:
        remarks = []
        for plan in plan_network(config.network, self._spec.observations).heads:
            head, largest = plan.head, self._largest[plan.head]
            is_odd = largest > _LARGE or 0 < largest < _TINY
            if head.kind == "number" and not plan.is_pixels and is_odd:
                remarks.append(
                    f"'{head.name}' has an odd scale, up to {largest:.3g}. "
                    "Keep --normalize_observations on."
                )
        largest = max(map(abs, self._rewards), default=0)
        if largest > _LARGE or 0 < largest < _TINY:
            remarks.append(
                f"Rewards have an odd scale, up to {largest:.3g}. Keep --normalize_rewards on."
            )
        if not largest:
            remarks.append("Random play found no reward, so learning may be slow to start.")
        if not self._has_ended and not self._spec.step_limit:
            remarks.append(
                f"No episode ended within {_MOST_STEPS} decisions. Consider --max_episode_steps."
            )
        return remarks

    def _play(self, player: Player, number: int) -> None:
        first = len(self._rewards)
        for outcome in play_randomly(player, number, _MOST_STEPS):
            where = f"at step {player.step_count} of episode {number}"
            for head in self._largest:
                self._inspect(head, np.asarray(pick(player.raw_observation, head.path)), where)
            if outcome and not np.isfinite(outcome.raw_reward):
                self.faults.setdefault(
                    ("", "finite"), f"The reward is {outcome.raw_reward} {where}."
                )
            elif outcome:
                self._rewards.append(outcome.raw_reward)
                self._has_ended |= outcome.is_over
        player.ending()
        self.returns.append(sum(self._rewards[first:]))
        self.lengths.append(player.step_count)

    def _inspect(self, head: ObservationHead, given: np.ndarray, where: str) -> None:
        values = given.astype(np.float64).ravel()
        is_finite = np.isfinite(values)
        if not is_finite.all():
            self.faults.setdefault(
                (head.name, "finite"), f"'{head.name}' is NaN or infinite {where}."
            )
        self._largest[head] = np.abs(values[is_finite]).max(initial=self._largest[head])
        low, high = (bound.ravel()[-len(values) :] for bound in (head.low, head.high))
        slack = 1e-6 * np.abs(values)  # For float64 values in a float32 space.
        is_outside = is_finite & ((values + slack < low) | (values - slack > high))
        if head.dtype.kind != "f":
            is_outside |= is_finite & (values != np.round(values))
        for entry in np.flatnonzero(is_outside)[:1]:
            self.faults.setdefault(
                (head.name, "bounds"),
                f"'{head.name}' is outside its space {where}: "
                f"entry {entry} is {values[entry]:.6g}, "
                f"and the space allows {head.dtype} from {low[entry]:.6g} to {high[entry]:.6g}.",
            )


def _describe_network(config: TrainConfig, spec: EnvironmentSpec) -> list[str]:
    preflight.load_tensorflow(config, spec)
    from tfrl.networks.actor_critic import ActorCritic

    network = ActorCritic(config, spec)
    count = sum(
        np.prod(each.shape, dtype=int) for each in network.variables.values() if each.trainable
    )
    if network.deterministic:
        return [f"Network: {count:,} weights, in actors and Q critics"]
    towers = "a tower each for actor and critic" if network.plan.is_separate else "one shared tower"
    lines = [f"Network: {count:,} weights, {towers}"]
    tower = network.members[0].towers[0]
    blocks = {f"{name} encoder": layers for name, layers in tower.encoders.items()}
    for name, layers in (
        blocks | {k: v for k, v in tower.blocks.items() if "encoder" not in k}
    ).items():
        if layers:
            lines.append(f"  {name}: {' > '.join(map(_describe_layer, layers))}")
    return lines


def _describe_layer(layer: Any) -> str:
    size = getattr(layer, "units", None) or getattr(layer, "filters", "")
    return f"{type(layer).__name__} {size}".strip()


class _ScreenTest:
    """Runs in a child process, since a renderer without a display may crash."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._player = Player(spec, spec.config.env_type, render=True)

    def describe(self) -> str:
        player = self._player
        player.reset(probe_start(player.spec, 0))
        camera = Camera(player.env, player.spec.observations, max_frames=2)
        camera.shoot(0)
        _, *screens = camera.footage.frames[0]
        names = ("RGB", "ASCII", "its own heatmap", "a map for the critic")
        found = [name for name, screen in zip(names, screens, strict=True) if screen is not None]
        return (
            camera.footage.problem or f"Rendering works: {', '.join(found) or 'but it is empty'}."
        )

    def close(self) -> None:
        self._player.close()


def _describe_screens(spec: EnvironmentSpec) -> str:
    with closing(ChildProcess(_ScreenTest, spec, silent=True)) as child:
        try:
            return child.call("describe")
        except EnvironmentFailure as error:
            return rendering_failed(last_line(error))
