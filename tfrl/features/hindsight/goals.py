"""Recomputes rewards for other goals, through Gymnasium-Robotics' goal environment interface."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np

from tfrl.environment.probe import play_randomly, probe_start
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.spaces.masks import find_hook
from tfrl.spaces.observations import ACHIEVED, DESIRED
from tfrl.system.errors import UserError, one_line

_PROBE_STEPS = 20


class InfoProbe(dict[Any, Any]):
    """An empty `info` that notes what is read from it, since replay does not keep the real one."""

    def __init__(self) -> None:
        super().__init__()
        self.keys_read: set[Any] = set()

    def __bool__(self) -> bool:
        return True  # So that `info or {}` still reads from it.

    def __missing__(self, key: Any) -> Any:
        self.keys_read.add(key)
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        self.keys_read.add(key)
        return False

    def get(self, key: Any, default: Any = None) -> Any:
        self.keys_read.add(key)
        return default


def reads_info(keys: Iterable[Any]) -> str:
    names = ", ".join(sorted(f"info[{key!r}]" for key in keys))
    return (
        f"The environment's compute_reward() or compute_terminated() reads {names}, which replay "
        "does not keep, so --hindsight would learn from wrong rewards. Put what it needs into "
        "'achieved_goal', or drop --hindsight."
    )


class GoalRewards:
    """Computes rewards and terminations under other goals, with an environment of its own."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._runner = runner = EnvRunner(spec, "The environment that recomputes rewards")
        runner.reset(probe_start(spec, 0))
        self._reward_shape = spec.reward_shape
        self._goal_type = spec.observations.space[ACHIEVED].dtype  # type: ignore[index]
        self._reward = find_hook(runner.env, "compute_reward")
        self._terminated = find_hook(runner.env, "compute_terminated")
        self.knows_endings = self._terminated is not None
        self._info = InfoProbe()
        self._one_by_one: set[Callable[..., Any]] = set()

    @property
    def keys_read(self) -> set[Any]:
        """The keys that the hooks have looked for in their `info`."""
        return self._info.keys_read

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """The rewards [N, components] for goals [N, ...]."""
        if self._reward is None:
            raise UserError(
                "--hindsight needs the environment's compute_reward(achieved, desired, info)."
            )
        rewards = self._call_hook(self._reward, achieved, desired, self._reward_shape)
        if not np.isfinite(rewards).all():
            raise UserError("The environment's compute_reward() gave a NaN or infinite reward.")
        return rewards.reshape(len(achieved), -1)

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """The terminations, bool [N], or None if the environment has no compute_terminated()."""
        if self._terminated is None:
            return None
        return self._call_hook(self._terminated, achieved, desired, ()) != 0

    def find_mismatch(self) -> str | None:
        """Plays a few steps, and describes the first mismatch between the hooks and step()."""
        runner, desired = self._runner, None
        for result in play_randomly(runner, 0, _PROBE_STEPS):
            if result and desired is not None:
                achieved = self._goal(ACHIEVED)
                computed = self.rewards(achieved, desired).sum()
                ends = self.terminations(achieved, desired)
                if missed := self.keys_read & runner.info.keys():
                    runner.spec.config.refuse(reads_info(missed))
                if not np.isclose(computed, result.step_rewards[0], 1e-3, 1e-4):
                    return (
                        f"compute_reward() gives {computed:.4g} where step() gives "
                        f"{result.step_rewards[0]:.4g}"
                    )
                if ends is not None and ends[0] and not result.terminated:
                    return "compute_terminated() and step() differ on a termination"
            desired = self._goal(DESIRED)
        return None

    def close(self) -> None:
        self._runner.close()

    def _goal(self, name: str) -> np.ndarray:
        """The current achieved or desired goal, [1, ...]."""
        return np.array(self._runner.raw_observation[name])[None]

    def _call_hook(
        self,
        hook: Callable[..., Any],
        achieved: np.ndarray,
        desired: np.ndarray,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        """Calls a hook on the whole batch if it can take one, and otherwise goal by goal.

        Many hooks take one goal only, and return one wrong result for a batch. So a batched result
        counts only if it has a row for each goal.
        """
        wanted = (len(achieved), *shape)
        achieved, desired = achieved.astype(self._goal_type), desired.astype(self._goal_type)
        if hook not in self._one_by_one and len(achieved) > 1:
            try:
                infos = np.full(len(achieved), self._info)
                answers = np.asarray(hook(achieved, desired, infos), float)
                if answers.shape == wanted:
                    return answers
            except Exception:
                pass
            self._one_by_one.add(hook)
        try:
            pairs = zip(achieved, desired, strict=True)
            return np.array([hook(a, d, self._info) for a, d in pairs], float).reshape(wanted)
        except Exception as error:
            if self.keys_read:
                raise UserError(reads_info(self.keys_read)) from error
            raise UserError(
                f"The environment's {hook.__name__}() failed. Hindsight gives it two goals and an "
                f"empty info, and needs the shape {shape}. {one_line(error)}"
            ) from error


def has_goals(spec: EnvironmentSpec) -> bool:
    shapes = {head.name: head.frame_shape for head in spec.observations.heads}
    return ACHIEVED in shapes and shapes[ACHIEVED] == shapes.get(DESIRED)


def check_goals(spec: EnvironmentSpec) -> bool:
    """Refuses an environment whose steps cannot be relabelled.

    Returns whether it has a compute_terminated().
    """
    if not has_goals(spec):
        raise UserError(
            f"--hindsight needs a Dict observation with '{ACHIEVED}' and '{DESIRED}' of one shape."
        )
    if spec.interference:
        spec.config.refuse(
            f"--hindsight computes rewards with an instance of its own, and {spec.config.env_type} "
            f"{spec.interference}. Make its instances independent, or drop --hindsight."
        )
    with closing(GoalRewards(spec)) as goal_rewards:
        if difference := goal_rewards.find_mismatch():
            spec.config.refuse(teaches_another_task(difference))
        return goal_rewards.knows_endings


def teaches_another_task(difference: str) -> str:
    return (
        f"{difference}, so --hindsight would teach another task. Make it agree with step(), from "
        "its two goals alone and under any wrapper, or drop --hindsight. To reshape rewards, use "
        "--extrinsic_reward_manipulator."
    )
