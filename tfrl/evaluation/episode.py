"""Records one evaluation episode, and turns it into a row of results and a trace."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.environment.acting import Decision
from tfrl.environment.contract.values import non_finite_error
from tfrl.environment.episodes import Ending, EpisodeTrace, Steps, traced_steps_limit
from tfrl.environment.rewards import Manipulator, discount_repeats, manipulate
from tfrl.environment.runner import step_components, step_result_dtype
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.evaluation.intrinsic_rewards import IntrinsicRewards
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation


class EvalEpisode:
    def __init__(
        self,
        spec: EnvironmentSpec,
        number: int,
        noise: np.random.Generator | None,
        is_traced: bool,
        intrinsic: IntrinsicRewards | None,
    ) -> None:
        """noise: the generator for sampling actions, or None for greedy ones."""
        self.number, self.noise, self.is_traced = number, noise, is_traced
        self.name = f"The environment of episode {number}"
        self._spec, self._intrinsic = spec, intrinsic
        self._trace_limit = traced_steps_limit(spec.observations.bytes_per_step) if is_traced else 0
        self._results: list[tuple[Any, ...]] = []
        self._values: list[list[float]] = []
        self._traced: list[tuple[Observation, Action, np.ndarray]] = []

    @property
    def step_count(self) -> int:
        return int(np.array(self._results, step_result_dtype(self._spec))["steps"].sum())

    def add(
        self,
        seen: Observation,
        decision: Decision,
        column: int,
        result: tuple[Any, ...],
        values: list[float],
    ) -> None:
        """Records a decision of the environment in `column`, with its `result` and `values`.

        seen [B, ...]: all environments' observations before the decision.
        """
        self._results.append(result)
        self._values.append(values)
        if not math.isfinite(result[0]):
            raise non_finite_error(self.name, "reward", self.step_count)
        if len(self._traced) < self._trace_limit:
            self._traced.append((seen, decision.action, decision.policy))
        if self._intrinsic:
            final, following = decision.step.finals.get(column), decision.step.view.observation
            self._intrinsic.add(final[0] if final else {k: v[column] for k, v in following.items()})

    def finish(
        self,
        column: int,
        final: Observation,
        ending: Ending,
        manipulator: Manipulator,
        gamma: float,
        reward_scale: float,
    ) -> tuple[dict[str, Any], Callable[[], EpisodeTrace]]:
        """Returns the episode's row of results, and a function that builds its trace."""
        assert ending.start is not None
        results = np.array(self._results, step_result_dtype(self._spec))
        raw, steps = results["raw_reward"].copy(), results["steps"]
        step_rewards, _ = manipulate(
            manipulator, results["step_rewards"], step_components(results), steps
        )
        manipulated, values = step_rewards.sum(-1), np.array(self._values)
        value, intrinsic = values[:, 0] * reward_scale, values[:, 1:]
        if self._intrinsic:
            intrinsic = np.column_stack([self._intrinsic.rewards(), intrinsic])

        row: dict[str, Any] = {"episode": self.number, "seed": ending.start.seed}
        sums = [float(each.sum()) for each in (raw, manipulated, value)]
        row |= episode_summary(*sums, *(int(steps.sum()), len(raw)), *intrinsic.sum(0).tolist())
        row = with_statistics(row | {"capped": not results["is_over"][-1]}, ending.statistics)
        if ending.start.data_id is not None:
            row["data_id"] = ending.start.data_id
        if ending.test_result is not None:
            row["result"] = ending.test_result

        def build_trace() -> EpisodeTrace:
            length = len(self._traced)
            decisions = tree_map(
                lambda *parts: np.array([each[column] for each in parts]), *self._traced
            )
            discounted = discount_repeats(step_rewards, np.array([gamma]))[:, 0]
            discount, no_states = gamma**steps * ~results["terminated"], np.empty((len(raw), 0))
            columns = value, raw, manipulated, discounted, discount, no_states, intrinsic
            traced_steps = Steps._make([*decisions, *(each[:length] for each in columns)])
            return EpisodeTrace(
                traced_steps,
                final if length == len(raw) else None,
                None,
                ending.start,
                ending.captured,
            )

        return row, build_trace
