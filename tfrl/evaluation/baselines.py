"""Plays baselines on an evaluation's own seeds, and pairs their episodes with the agent's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.environment.episodes import numeric_fields
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import Rule, RuleFailure, open_rule
from tfrl.stats.paired import paired_difference
from tfrl.stats.statistics import episode_statistics
from tfrl.system.errors import UserError

Rows = list[dict[str, Any]]


def open_baselines(
    entries: Sequence[str], spec: EnvironmentSpec, greedy: bool, trusted: tuple[str, ...]
) -> list[Rule]:
    for entry in (each for each in entries if entries.count(each) > 1):
        raise UserError(f"--baselines names {entry} twice. Each needs a name of its own.")
    return [open_rule(each, "baselines", spec, greedy, trusted) for each in entries]


class Baselines:
    """Some rules' results on the episodes of one plan. Any checkpoint can be compared with them."""

    def __init__(
        self, rules: Sequence[Rule], spec: EnvironmentSpec, plan: EvalPlan, supervisor: Supervisor
    ) -> None:
        """Plays every episode. A rule that fails is left out, and noted in `failures`."""
        self.spec, self.supervisor = step_by_step(spec), supervisor
        self.rules: dict[str, Rule] = {}
        self.statistics: dict[str, dict[str, float]] = {}
        self.failures: list[str] = []
        self._returns: dict[str, np.ndarray] = {}
        self._manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
        with RulePlayer(self.spec, supervisor) as player:
            for rule in rules:
                try:
                    self._play(player, rule, plan)
                except RuleFailure as error:
                    self.failures.append(str(error))

    def raise_failures(self) -> None:
        if self.failures:
            raise RuleFailure("\n".join(self.failures))

    def compare(self, rows: Rows) -> dict[str, dict[str, Any]]:
        """Each baseline's statistics, with the agent's lead over it. rows: the agent's episodes."""
        return {
            name: self.statistics[name] | paired_difference(self.leads(name, rows))
            for name in self.rules
        }

    def leads(self, name: str, rows: Rows) -> np.ndarray:
        """[episodes]: the agent's return minus the baseline's."""
        return np.array([row["extrinsic_reward"] for row in rows]) - self._returns[name]

    def _play(self, player: RulePlayer, rule: Rule, plan: EvalPlan) -> None:
        rows = [self._episode(player, rule, plan, number) for number in range(plan.episode_count)]
        results = [row["result"] for row in rows if "result" in row]
        scores = player.runner.call_for_dict("evaluate_test_results", results) if results else {}
        self.rules[name := str(rule.name)] = rule
        self.statistics[name] = with_statistics(episode_statistics(rows), numeric_fields(scores))
        self._returns[name] = np.array([row["extrinsic_reward"] for row in rows])

    def _episode(self, player: RulePlayer, rule: Rule, plan: EvalPlan, number: int) -> Any:
        steps = player.play(rule, plan.episodes.start(number), number, plan.step_cap)
        results = [step.result for step in steps if step]
        raw = np.sum([each.raw_reward for each in results])
        parts = np.array(
            [r.step_components if r.step_components.size else r.step_rewards for r in results]
        )
        totals = float(raw), float(self._manipulator(parts).sum())
        row = episode_summary(*totals, 0.0, len(results), len(results))
        del row["value"], row["value_per_step"]  # A rule has no critic.
        ending = player.ending()
        row = with_statistics(row | {"capped": not results[-1].is_over}, ending.statistics)
        return row | ({} if ending.test_result is None else {"result": ending.test_result})
