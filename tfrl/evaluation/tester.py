"""The tester: plays a fixed list of seeded episodes on threads, for tests and validations."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.environment.contract.generators import ALL_GENERATORS, with_private_generators
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.baselines import Baselines
from tfrl.evaluation.episode import EvalPolicy, Rows, evaluation_statistics
from tfrl.evaluation.plan import EvalPlan, batch_width, plan_of_test
from tfrl.evaluation.remote import EvalProxy, EvalWorkerLike
from tfrl.evaluation.rules.rule import RuleFailure
from tfrl.networks.variables import Weights
from tfrl.runs.figures import game_statistics
from tfrl.runs.folder import RunFolder
from tfrl.runs.test_log import TestLog, TestSettings
from tfrl.stats.episode_selector import (
    MAX_CAPTURED_LIVE,
    EpisodeCandidates,
    EpisodeSelector,
    best_median_worst,
)
from tfrl.stats.recorder import EpisodeRecorder, Pictures
from tfrl.stats.statistics import without_success
from tfrl.system.global_generators import global_states
from tfrl.system.messages import log, warn_once
from tfrl.system.seeds import Purpose
from tfrl.system.threads import run_together

EvalWorkerFactory = Callable[[Agent, EnvironmentSpec, int, int], Sequence[EvalWorkerLike]]
"""Makes workers from an agent, a spec, their number, and the maximum environments of each."""


FIRST = "first"
"""Marks a validation's first episode, which is kept so that checkpoints share a seed."""
_RANKS = ("best", "median", "worst")


class Showing(NamedTuple):
    """What is drawn of an evaluation's episodes."""

    pictures: Mapping[str, Pictures] = dict.fromkeys(_RANKS, Pictures.GIF)
    """For --show_episodes=best, by what an episode is kept as. The others get their data alone."""
    samples: bool = True
    """Whether --show_episodes=random or all takes any."""


class Tester:
    def __init__(
        self,
        agent: Agent,
        spec: EnvironmentSpec,
        thread_count: int,
        max_environments: int | None,
        make_workers: EvalWorkerFactory,
        recorder: EpisodeRecorder | None = None,
    ) -> None:
        """recorder: without one, it can only `evaluate`."""
        self.spec = spec
        self._agent, self._given_recorder, self._width = agent, recorder, batch_width(spec)
        # New instances that go by their history would all play the same few episodes.
        is_serial = spec.interference or spec.depends_on_history
        environment_limit = 1 if is_serial else max_environments or thread_count * self._width
        threads = min(thread_count, environment_limit)
        self._make_workers = lambda: make_workers(
            agent, self.spec, threads, environment_limit // threads
        )
        self._workers = self._make_workers()
        self._no_success: dict[str, float] = {}

    @property
    def _recorder(self) -> EpisodeRecorder:
        assert self._given_recorder
        return self._given_recorder

    @property
    def plays_elsewhere(self) -> bool:
        """Whether its environments are in other processes."""
        return isinstance(self._workers[0], EvalProxy)

    def evaluate(
        self, weights: Weights, plan: EvalPlan, showing: Showing
    ) -> tuple[Rows, dict[str, float]]:
        """Plays the plan's episodes. Returns their rows, in order, and their statistics."""
        self._load(weights)
        if self.spec.depends_on_history:
            self.close()
        before = global_states()
        rows, selector = self._play(plan, showing.samples)
        has_drawn = not self.plays_elsewhere and global_states() != before
        if has_drawn and self.spec.shared_generators != ALL_GENERATORS:
            # An environment drew from a global generator, too rarely for the survey to see it.
            self.close()
            self.spec = with_private_generators(self.spec)
            self._workers = self._make_workers()
            rows, selector = self._play(plan, showing.samples)
        if isinstance(selector, EpisodeCandidates):
            self._show_ranked(plan, rows, selector, showing.pictures)
        score = self._workers[0].score_dataset
        statistics = self._no_success | evaluation_statistics(rows, score)
        self._no_success = without_success(statistics)
        if self.spec.opponent_names:
            statistics |= game_statistics(rows)
        return rows, statistics

    def test(
        self,
        folder: RunFolder,
        weights: Weights,
        global_step: int,
        settings: TestSettings,
        baselines: Callable[[], Baselines] | None = None,
        is_last: bool = True,
        overwrites: bool = False,
    ) -> dict[str, Any]:
        """Plays a test, writes its files, and returns its line of statistics.

        is_last: no training follows, so there is time for all pictures. overwrites: an earlier
        test with other results is not set aside.
        """
        plan = plan_of_test(self.spec, settings, global_step)
        record = TestLog(folder, global_step, settings)
        rows, statistics = self.evaluate(
            weights, plan, Showing() if is_last else Showing({"best": Pictures.GIF})
        )
        if not overwrites:
            record.set_aside_if_outdated(rows, self.spec.is_repeatable)
        line = record.write(rows, statistics)  # First, so that no rule can lose it.
        if baselines is None:
            return line
        if self.spec.interference:
            self.close()
        played = baselines()
        line = record.write(rows, statistics, played.compare(rows))
        if is_last:
            self.show_largest_losses(plan, rows, played)
        return line

    def show_largest_losses(self, plan: EvalPlan, rows: Rows, baselines: Baselines) -> None:
        """Records, beside the baseline's own, the episode that the agent loses to it by most.

        That is for the strongest baseline, and for each other one that wins an episode.
        plan, rows: of the latest evaluation.
        """
        leads = {name: baselines.leads(name, rows) for name in baselines.watchable}
        if self._recorder.config.show_episodes == "none" or not leads:
            return
        strongest = min(leads, key=lambda name: leads[name].mean())
        for name, own in leads.items():
            if name == strongest or own.min() < 0:
                try:
                    self._show_pair(plan, int(own.argmin()), name, baselines)
                except RuleFailure as error:  # A picture is no reason to lose the results.
                    log.warning(str(error))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def show_one(self, weights: Weights, plan: EvalPlan, number: int) -> dict[str, Any]:
        """Plays and records one of the plan's episodes. Returns its row."""
        self._load(weights)
        trace = self._trace(plan, number)
        if self._recorder.config.show_episodes != "none":
            self._show(self.spec, plan, trace, {"source": "replay"})
        return {k: v for k, v in trace.summary.items() if k not in ("source", "settings")}

    def _load(self, weights: Weights) -> None:
        """The weights that play, and with which the recorder explains the episodes."""
        self._agent.load(weights)
        self._weights = weights

    def _trace(self, plan: EvalPlan, number: int) -> EpisodeTrace:
        """Plays one episode, with its frames if they cannot be had later."""
        traces: list[EpisodeTrace] = []
        config = dataclasses.replace(self._recorder.config, show_episodes="all")
        is_live = self._recorder.captures_live
        selector = EpisodeSelector(config, is_live, "", lambda trace, _: traces.append(trace))
        self._workers[0].play([number], plan, selector, threading.Event())
        return traces[0]

    def _show(
        self,
        spec: EnvironmentSpec,
        plan: EvalPlan,
        trace: EpisodeTrace,
        about: dict[str, Any],
        pictures: Pictures = Pictures.GIF,
    ) -> None:
        source = {"source": plan.episodes.purpose.name.lower(), "settings": plan.settings}
        trace.summary = trace.summary | source | about
        self._recorder.show_picked(spec, trace, self._weights, pictures)

    def _show_ranked(
        self,
        plan: EvalPlan,
        rows: Rows,
        candidates: EpisodeCandidates,
        pictures: Mapping[str, Pictures],
    ) -> None:
        returns = [row["extrinsic_reward"] for row in rows]
        numbers = best_median_worst(returns)
        if plan.episodes.purpose is Purpose.VALIDATION:
            numbers[FIRST] = 0
        drawn = dict.fromkeys(numbers.values(), Pictures.NONE)
        for name, number in numbers.items():
            drawn[number] = max(drawn[number], pictures.get(name, Pictures.NONE))
        if candidates.captures_live and "best" in pictures:  # The true best may have no screens.
            drawn[best_median_worst(returns[:MAX_CAPTURED_LIVE])["best"]] = pictures["best"]
        for number, wanted in drawn.items():
            if (trace := candidates.trace(number)) is None:
                trace = self._trace(plan, number)
            # One that was played again may have gone differently.
            if np.isclose(trace.summary["extrinsic_reward"], returns[number]):
                ranks = [name for name in _RANKS if numbers[name] == number]
                self._show(self.spec, plan, trace, {"kept_as": ranks}, wanted)
            else:
                warn_once("The median episode is not kept: it went differently when played again.")

    def _show_pair(self, plan: EvalPlan, number: int, name: str, baselines: Baselines) -> None:
        recorder, about = self._recorder, {"compared_with": name}
        self._show(self.spec, plan, self._trace(plan, number), about)
        if self.spec.interference:
            self.close()
        max_frames = recorder.config.max_gif_frames if recorder.captures_live else 0
        trace = baselines.trace(name, plan, number, EvalPolicy.of(self._agent), max_frames)
        self._show(baselines.spec, plan, trace, about | {"source": "baseline"})

    def _selector(self, plan: EvalPlan, samples: bool) -> EpisodeSelector | None:
        if not (recorder := self._given_recorder):
            return None
        if recorder.config.show_episodes == "best":
            step_bytes = self.spec.observations.bytes_per_step
            return EpisodeCandidates(recorder.config, recorder.captures_live, step_bytes)
        if recorder.config.show_episodes == "none" or not samples:
            return None
        source, about = plan.episodes.purpose.name.lower(), {"settings": plan.settings}
        return recorder.selector(self.spec, source, lambda: (self._weights, about))

    def _play(self, plan: EvalPlan, samples: bool) -> tuple[Rows, EpisodeSelector | None]:
        selector = self._selector(plan, samples)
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
