"""Plays one share of an evaluation, with the same back ends and loop as training."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.environment.backends.base import SeededBackend
from tfrl.environment.backends.choice import open_seeded_backend
from tfrl.environment.contract.values import Row
from tfrl.environment.episodes import EpisodeSource, evaluation_step_cap
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import FixedRows
from tfrl.environment.stepping.parts import open_acting_loop
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.episode import EvalEpisode, EvalPolicy, StepLog
from tfrl.evaluation.plan import EvalEpisodes, EvalPlan, batch_width, split_among_environments
from tfrl.stats.episode_selector import MAX_CAPTURED_LIVE, EpisodeSelector
from tfrl.system import seeds

RowsByNumber = dict[int, dict[str, Any]]


class EvalWorker:
    """Plays evaluation episodes, keeping its environments open from one evaluation to the next."""

    def __init__(
        self,
        policy: Callable[[], EvalPolicy],
        spec: EnvironmentSpec,
        max_environments: int,
        supervisor: Supervisor,
    ) -> None:
        self._policy, self._spec, self._supervisor = policy, spec, supervisor
        self._max_environments, self._width = max_environments, batch_width(spec)
        self._manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._backend: SeededBackend | None = None
        self._renders: list[bool] = []

    def play(
        self,
        numbers: list[int],
        plan: EvalPlan,
        selector: EpisodeSelector | None,
        failed: threading.Event,
    ) -> RowsByNumber:
        """Plays the episodes, and returns their rows by number. It stops once `failed` is set."""
        policy, actions = self._policy(), self._spec.actions
        # The episodes whose steps are kept, because they may be shown.
        traced = {n for n in numbers if selector and selector.is_candidate(plan.seed_of(n))}
        source = self._source(numbers, plan, traced, selector)
        batch_rows = np.zeros(source.environment_count, int)
        actor = FixedRows(policy.actor, self._spec, self._width, batch_rows)
        loop = open_acting_loop(self._spec, self._open(source), actor, self._supervisor)
        noise = np.zeros(
            (len(batch_rows), actions.logit_count + actions.number_count), loop.state.dtype
        )
        waiting = [iter(each) for each in source.numbers]
        running: dict[int, EvalEpisode] = {}
        is_running = np.zeros(len(waiting), bool)
        rows, log = {}, StepLog()

        def locate(row: Row) -> tuple[str, str]:
            if (episode := running.get(row[0])) is None:
                return "An evaluated environment", " at the end of an episode"
            return episode.name, f" at its step {episode.step_count}"

        def begin(column: int) -> None:
            number = next(waiting[column], None)
            is_running[column] = number is not None
            if number is not None:
                drawn = None if plan.greedy else seeds.generator(plan.seed_of(number), "actions")
                running[column] = EvalEpisode(
                    self._spec, number, log, column, drawn, number in traced, policy
                )
                batch_rows[column] = number % self._width

        for column in range(len(waiting)):
            begin(column)
        while running and not failed.is_set():
            seen = loop.view.observation
            self._spec.value_check.enforce(seen, locate, is_running)
            if not plan.greedy:
                for column, episode in running.items():
                    assert episode.noise is not None
                    noise[column] = actions.draw_noise(episode.noise, (), noise.dtype)
            decision = loop.step(noise)
            log.add(decision)
            if traced or policy.intrinsic_rewards:
                for episode in running.values():
                    episode.add(seen, decision)
            for column, (final, ending) in decision.step.finals.items():
                episode = running.pop(column)
                row, trace = episode.finish(final, ending, self._manipulator)
                rows[episode.number] = row
                if selector and episode.is_traced:
                    selector.offer({"global_step": plan.global_step, **row}, -episode.number, trace)
                begin(column)
            if decision.step.finals and running:
                log.forget_before(min(each.start for each in running.values()))
        return rows

    def score_dataset(self, results: list[Any]) -> dict[str, Any]:
        assert self._backend is not None
        return self._backend.call_for_dict("evaluate_test_results", results)

    def close(self) -> None:
        """Closes the environments. The next evaluation opens new ones."""
        if self._backend:
            self._backend.close()
        self._backend = None

    def _source(
        self, numbers: list[int], plan: EvalPlan, traced: set[int], selector: EpisodeSelector | None
    ) -> EvalEpisodes:
        shares = split_among_environments(numbers, self._width, self._max_environments)
        captured = []
        if selector and selector.captures_live:
            captured = [n for n in traced if n < MAX_CAPTURED_LIVE or not selector.keeps_best]
        return EvalEpisodes(
            plan.episodes,
            len(shares),
            max_frames=selector.config.max_gif_frames if selector else 0,
            step_cap=evaluation_step_cap(plan.step_cap, self._spec.step_limit),
            numbers=shares,
            captured=frozenset(captured),
        )

    def _open(self, source: EpisodeSource) -> SeededBackend:
        renders = [source.renders(each) for each in range(source.environment_count)]
        fits = len(renders) == len(self._renders) and all(map(operator.le, renders, self._renders))
        if self._backend is None or not fits:
            self.close()
            self._backend = open_seeded_backend(self._spec, source, self._supervisor)
            self._renders = renders
        self._backend.source = source
        return self._backend
