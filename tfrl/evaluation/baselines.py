"""Plays baselines on an evaluation's own seeds, and pairs their episodes with the agent's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import EpisodeTrace, Steps, evaluated_steps_limit, numeric_fields
from tfrl.environment.rewards import make_manipulator, manipulate
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import FixedRows
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.plan import EvalPlan, batch_width
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import Rule, RuleFailure, open_rule
from tfrl.evaluation.worker import EvalPolicy
from tfrl.spaces.observations import Observation, stack_observations
from tfrl.stats.statistics import episode_statistics
from tfrl.system.errors import UserError

Rows = list[dict[str, Any]]
_CONFIDENCE = 0.95
_ROUNDING = 1e-9


def open_baselines(
    entries: Sequence[str], spec: EnvironmentSpec, greedy: bool, trusted: tuple[str, ...]
) -> list[Rule]:
    for entry in entries:
        if entries.count(entry) > 1:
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
        name = str(rule.name)
        self.rules[name] = rule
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


def paired_difference(leads: np.ndarray) -> dict[str, Any]:
    """The mean of the agent's leads [episodes], with Student's interval. One episode has none."""
    from scipy.special import stdtrit  # It is slow to import, and few commands need it.

    leads = np.where(np.abs(leads) < _ROUNDING, 0, leads)
    count, mean = len(leads), float(leads.mean())
    low = high = None
    verdict = "not yet distinguishable"
    if count > 1:
        margin = stdtrit(count - 1, (1 + _CONFIDENCE) / 2) * leads.std(ddof=1) / count**0.5
        low, high = mean - float(margin), mean + float(margin)
        verdict = "better" if low > 0 else "worse" if high < 0 else verdict
    return {
        "difference": mean,
        "difference_low": low,
        "difference_high": high,
        "verdict": verdict,
        "episodes_won": int((leads > 0).sum()),
        "episodes_lost": int((leads < 0).sum()),
    }


def trace_rule(
    player: RulePlayer,
    rule: Rule,
    plan: EvalPlan,
    number: int,
    agent: EvalPolicy,
    spec: EnvironmentSpec,
    max_frames: int,
) -> EpisodeTrace:
    """Plays the plan's episode `number` for the player, with what the agent thinks of each state.

    spec: the agent's. max_frames: to capture as it runs.
    """
    runner, rules = player.runner, spec.context
    manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
    actor = FixedRows(agent.actor, spec, batch_width(spec), slice(1))
    context, state = rules.first[None], actor.initial_state(1)
    limit = evaluated_steps_limit(spec.observations.bytes_per_step)
    traced: list[Steps] = []
    totals = np.zeros(3)

    def look() -> tuple[Observation, np.ndarray, float]:
        """What the agent sees now, and its policy and value there."""
        nonlocal state
        seen = rules.add_to(runner.observation, context[0])
        policy, value, state = actor(stack_observations([seen]), runner.mask[None], state)
        assert value is not None
        scale = agent.reward_scale
        return seen, spec.actions.in_reward_units(policy[0].copy(), scale), value[0, 0] * scale

    steps = player.play(rule, plan.episodes.start(number), number, plan.step_cap, None, max_frames)
    next(steps)
    seen, policy, value = look()
    for given, action, result in filter(None, steps):
        rewards = np.array([result.step_rewards]), result.step_components[None], np.ones(1)
        learned = manipulate(manipulator, *rewards)[0].sum()
        totals += result.raw_reward, learned, value
        if len(traced) < limit:
            discount, nothing = agent.gamma * (not result.terminated), np.empty(0)
            numbers = value, result.raw_reward, learned, learned, discount
            traced.append(Steps._make([seen, action, policy, *numbers, nothing, nothing]))
        if rules.size:
            context = rules.after(context, given, result.raw_reward)
        seen, policy, value = look()
    ending, length = player.ending(), runner.step_count
    assert ending.start is not None
    summary = {"episode": number, "seed": ending.start.seed, "global_step": plan.global_step}
    summary |= episode_summary(*totals.tolist(), length, length)
    return EpisodeTrace(
        tree_map(lambda *parts: np.array(parts), *traced),
        seen if length == len(traced) else None,
        None,
        ending.start,
        ending.captured,
        with_statistics(summary, ending.statistics),
    )
