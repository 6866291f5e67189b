"""Tests and validations of a set of weights."""

from pathlib import Path
from typing import Any

from tfrl.algorithms.agent import Weights
from tfrl.environment.episodes import EpisodePlan, numeric_fields
from tfrl.environment.summaries import with_statistics
from tfrl.runtime.showing import Projector, Selection
from tfrl.runtime.table import Schedule
from tfrl.runtime.test_log import TestLog, TestSettings
from tfrl.runtime.tester import Tester
from tfrl.seeds import Purpose
from tfrl.stats.statistics import episode_statistics


def evaluate(
    tester: Tester, weights: Weights, schedule: Schedule, projector: Projector | None
) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """Each episode's row, and their statistics."""
    tester.agent.load(weights)
    source = schedule.plan.purpose.name.lower()
    shows = projector is not None and projector.mode != "none"
    selection = (
        Selection(projector, tester.spec, source, lambda: weights) if projector and shows else None
    )
    episodes = tester.play(schedule, selection)
    if selection:
        selection.show_best(may_be_replaced=schedule.plan.purpose is Purpose.VALIDATION)
    verdict = numeric_fields(tester.score_dataset(episodes))
    return episodes, with_statistics(episode_statistics(episodes), verdict)


def run_test(
    folder: Path,
    tester: Tester,
    weights: Weights,
    global_step: int,
    settings: TestSettings,
    projector: Projector,
) -> dict[str, Any]:
    """Plays the test, writes its files, and returns its line of statistics."""
    plan = EpisodePlan(settings.seed, Purpose.TEST, tester.spec.dataset_size)
    schedule = Schedule(
        plan, settings.episode_count, settings.greedy, settings.episode_step_cap, global_step
    )
    return TestLog(folder, global_step, settings).write(
        *evaluate(tester, weights, schedule, projector)
    )
