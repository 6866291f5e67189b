"""Plays baselines on an evaluation's own seeds, and pairs their episodes with the agent's."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.probe import describe
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import FixedRows
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.episode import EvalEpisode, EvalPolicy, Rows, StepLog, evaluation_statistics
from tfrl.evaluation.plan import EvalPlan, batch_width
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import RuleEntry, RuleFailure, Team
from tfrl.runs.columns_file import read_columns
from tfrl.runs.figures import game_statistics
from tfrl.spaces.observations import stack_observations
from tfrl.system.errors import UserError

_CONFIDENCE = 0.95
_ROUNDING = 1e-9


def open_baselines(
    entries: Sequence[str], spec: EnvironmentSpec, greedy: bool, trusted: tuple[str, ...]
) -> list[Team]:
    for entry in entries:
        if entries.count(entry) > 1:
            raise UserError(f"--baselines names {entry} twice. Each needs a name of its own.")
    found = (RuleEntry(each, "baselines", greedy, trusted) for each in entries)
    return [each.open_team(_spec_of(each.name, spec)) for each in found]


def _spec_of(name: str, spec: EnvironmentSpec) -> EnvironmentSpec:
    """A baseline is not held to the columns, or the range of actions, of the agent's log."""
    run = RuleEntry(name, "baselines").run
    columns = read_columns(run) if run else None
    if columns == spec.config.columns:
        return spec
    config = dataclasses.replace(spec.config, columns=columns)
    own = describe(config, spec.observations.float_type, spec.training)
    spaces = {
        k: getattr(own, k) for k in ("observations", "actions", "mask_source", "action_names")
    }
    return dataclasses.replace(spec, config=config, **spaces)


class Baselines:
    """Some rules' results on the episodes of one plan. Any checkpoint can be compared with them."""

    def __init__(
        self, rules: Sequence[Team], spec: EnvironmentSpec, plan: EvalPlan, supervisor: Supervisor
    ) -> None:
        """Plays every episode. A rule that fails is left out, and noted in `failures`."""
        self.spec, self.supervisor = step_by_step(spec, is_watched=True), supervisor
        self.rules: dict[str, Team] = {}
        self.statistics: dict[str, dict[str, float]] = {}
        self.failures: list[str] = []
        self._returns: dict[str, np.ndarray] = {}
        self.watchable: list[str] = []
        """Those whose episodes the agent can explain, since they have its spaces."""
        for rule in rules:
            own = _spec_of(rule.name, spec)
            with RulePlayer(step_by_step(own), supervisor) as player:
                try:
                    self._play(player, rule, plan)
                    self.watchable += [str(rule.name)] * (own is spec)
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

    def trace(
        self, name: str, plan: EvalPlan, number: int, agent: EvalPolicy, max_frames: int
    ) -> EpisodeTrace:
        """Plays one episode again, with what the agent thinks of each state.

        max_frames: to capture as it runs.
        """
        with RulePlayer(self.spec, self.supervisor, max_frames) as player:
            row, build = _play_episode(player, self.rules[name], plan, number, agent)
        trace = build()
        trace.summary = {"global_step": plan.global_step} | row
        return trace

    def _play(self, player: RulePlayer, rule: Team, plan: EvalPlan) -> None:
        rows = [_play_episode(player, rule, plan, n)[0] for n in range(plan.episode_count)]
        score = functools.partial(player.runner.call_for_dict, "evaluate_test_results")
        found, name = evaluation_statistics(rows, score), str(rule.name)
        del found["value"], found["value_per_step"]  # A rule has no critic.
        if self.spec.opponent_names:
            found["rating"] = game_statistics(rows)["rating"]
        self.rules[name], self.statistics[name] = rule, found
        self._returns[name] = np.array([row["extrinsic_reward"] for row in rows])


def _play_episode(
    player: RulePlayer, rule: Team, plan: EvalPlan, number: int, agent: EvalPolicy | None = None
) -> tuple[dict[str, Any], Callable[[], EpisodeTrace]]:
    """The episode's row, and what builds its trace if an agent has watched it."""
    spec, log = player.spec, StepLog()
    actor = FixedRows(agent.actor, spec, batch_width(spec), slice(1)) if agent else None
    episode = EvalEpisode(spec, number, log, 0, None, bool(agent), agent)
    for step in player.play(rule, plan.episodes, number, plan.step_cap, actor):
        log.add(step.decision)
        if agent:
            episode.add(stack_observations([step.sight.observation]), step.decision)
    final, ending = step.decision.step.finals[0]
    ending = ending._replace(test_result=player.runner.call_hook("get_test_result"))
    manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
    return episode.finish(final, ending, manipulator)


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
