"""The tester: plays a fixed list of seeded episodes on threads, for tests and validations."""

import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfrl.agents.agent import Agent
from tfrl.environment.contract.generators import ALL_GENERATORS, with_private_generators
from tfrl.environment.episodes import EpisodePlan, numeric_fields
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import with_statistics
from tfrl.evaluation.baselines import Baselines, Rows
from tfrl.evaluation.plan import EvalPlan, batch_width
from tfrl.evaluation.rule_trace import trace_rule
from tfrl.evaluation.worker import EvalPolicy, EvalWorkerLike
from tfrl.networks.variables import Weights
from tfrl.rules.playing import RulePlayer
from tfrl.rules.rule import RuleFailure
from tfrl.stats.episode_selector import EpisodeSelector
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.stats.statistics import episode_statistics, without_success
from tfrl.storage.test_log import TestLog, TestSettings
from tfrl.system.global_generators import global_states
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose
from tfrl.system.threads import run_together

EvalWorkerFactory = Callable[[Agent, EnvironmentSpec, int, int], Sequence[EvalWorkerLike]]
"""Makes workers from an agent, a spec, their number, and the maximum environments of each."""


class Tester:
    def __init__(
        self,
        agent: Agent,
        spec: EnvironmentSpec,
        thread_count: int,
        max_environments: int | None,
        make_workers: EvalWorkerFactory,
        recorder: EpisodeRecorder,
    ) -> None:
        self.spec = spec
        self._agent, self._recorder, self._width = agent, recorder, batch_width(spec)
        environment_limit = (
            1 if spec.interference else max_environments or thread_count * self._width
        )
        threads = min(thread_count, environment_limit)
        self._make_workers = lambda: make_workers(
            agent, self.spec, threads, environment_limit // threads
        )
        self._workers = self._make_workers()
        self._no_success: dict[str, float] = {}

    def evaluate(
        self, weights: Weights, plan: EvalPlan, show: bool = True
    ) -> tuple[list[dict[str, Any]], dict[str, float]]:
        """Plays the plan's episodes. Returns their rows, in order, and their statistics."""
        self._agent.load(weights)
        purpose, before = plan.episodes.purpose, global_states()
        rows, selector = self._play(weights, plan, show)
        if global_states() != before and self.spec.shared_generators != ALL_GENERATORS:
            # An environment drew from a global generator, too rarely for the survey to see it.
            self.close()
            self.spec = with_private_generators(self.spec)
            self._workers = self._make_workers()
            rows, selector = self._play(weights, plan, show)
        if selector:
            selector.show_best(may_be_replaced=purpose is Purpose.VALIDATION)
        # A data set's environment may score the whole test, as with an F1 score.
        results = [row["result"] for row in rows if "result" in row]
        scores = numeric_fields(self._workers[0].score_dataset(results)) if results else {}
        statistics = self._no_success | with_statistics(episode_statistics(rows), scores)
        self._no_success = without_success(statistics)
        return rows, statistics

    def test(
        self,
        folder: Path,
        weights: Weights,
        global_step: int,
        settings: TestSettings,
        baselines: Callable[[], Baselines] | None = None,
        shows_losses: bool = True,
    ) -> dict[str, Any]:
        """Plays a test, writes its files, and returns its line of statistics."""
        plan = plan_of_test(self.spec, settings, global_step)
        record = TestLog(folder, global_step, settings, weights, self.spec.config)
        rows, statistics = self.evaluate(weights, plan)
        line = record.write(rows, statistics)  # First, so that no rule can lose it.
        if baselines is None:
            return line
        if self.spec.interference:
            self.close()
        line = record.write(rows, statistics, (played := baselines()).compare(rows))
        if shows_losses:
            self.show_largest_losses(weights, plan, rows, played)
        return line

    def show_largest_losses(
        self, weights: Weights, plan: EvalPlan, rows: Rows, baselines: Baselines
    ) -> None:
        """Records, beside the baseline's own, the episode that the agent loses to it by most.

        That is for the strongest baseline, and for each other one that wins an episode.
        """
        leads = {name: baselines.leads(name, rows) for name in baselines.rules}
        if self._recorder.config.show_episodes == "none" or not leads:
            return
        strongest = min(leads, key=lambda name: leads[name].mean())
        for name, own in leads.items():
            if name == strongest or own.min() < 0:
                try:
                    self._show_pair(weights, plan, int(own.argmin()), name, baselines)
                except RuleFailure as error:  # A picture is no reason to lose the results.
                    log.warning(str(error))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _show_pair(
        self, weights: Weights, plan: EvalPlan, number: int, name: str, baselines: Baselines
    ) -> None:
        recorder, purpose = self._recorder, plan.episodes.purpose.name.lower()
        about = {"compared_with": name}
        selector = recorder.selector(self.spec, purpose, lambda: weights, about)
        self._workers[0].play([number], plan, selector, threading.Event())
        if self.spec.interference:
            self.close()
        max_frames = recorder.config.max_gif_frames * recorder.captures_live
        with RulePlayer(baselines.spec, baselines.supervisor, render=max_frames > 0) as player:
            agent, rule = EvalPolicy.of(self._agent), baselines.rules[name]
            trace = trace_rule(player, rule, plan, number, agent, self.spec, max_frames)
        selector = recorder.selector(baselines.spec, "baseline", lambda: weights, about)
        selector.offer(trace.summary, 0, lambda: trace)

    def _play(
        self, weights: Weights, plan: EvalPlan, show: bool
    ) -> tuple[list[dict[str, Any]], EpisodeSelector | None]:
        selector = None
        if show and self._recorder.config.show_episodes != "none":
            purpose = plan.episodes.purpose.name.lower()
            selector = self._recorder.selector(self.spec, purpose, lambda: weights)
        shares: dict[EvalWorkerLike, list[int]] = {}
        for number in range(plan.episode_count):
            turn, row = divmod(number, self._width)
            shares.setdefault(self._workers[(turn + row) % len(self._workers)], []).append(number)
        rows: dict[int, dict[str, Any]] = {}
        failed = threading.Event()

        def play_share(worker: EvalWorkerLike) -> None:
            rows.update(worker.play(shares[worker], plan, selector, failed))

        run_together([functools.partial(play_share, worker) for worker in shares], failed)
        return [rows[number] for number in range(plan.episode_count)], selector


def plan_of_test(spec: EnvironmentSpec, settings: TestSettings, global_step: int) -> EvalPlan:
    episodes = EpisodePlan(settings.seed, Purpose.TEST, spec.dataset_size)
    return EvalPlan(
        episodes, settings.episode_count, settings.greedy, settings.episode_step_cap, global_step
    )
