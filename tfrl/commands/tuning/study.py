"""Asks Optuna what to try next, what to prune, and which settings mattered.

Each question rebuilds the study from the search's record. So that record is all there is to store,
and a resumed search does not draw its first settings again.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from tfrl.runs.search_file import Run, Search
from tfrl.system import seeds

_RANDOM_TRIALS = 8
"""Before the sampler has a model of the results."""
_TRIALS_BEFORE_PRUNING = 4
_SAFE_SHARE = 0.3
"""No trial is pruned in this first share of its steps."""
_TRIALS_FOR_IMPORTANCES = 8
_TOP_SHARE = 0.25
_STATES = {"running": TrialState.RUNNING, "complete": TrialState.COMPLETE}
"""All others count as pruned, which steers the sampler away. It would ignore a failed trial."""


class Study:
    """Optuna's view of a search."""

    def __init__(self, search: Search, save_interval: int) -> None:
        self._search, self._interval = search, save_interval
        self._distributions = {name: _distribution(each) for name, each in search.space.items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def suggest(self) -> dict[str, Any]:
        """The next trial's settings. The first takes the untuned values that are in the space."""
        search = self._search
        generator = seeds.generator(search.seed(0), "search", len(search.trials))
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=int(generator.integers(2**31))
        )
        study = self._study([self._frozen(each) for each in search.trials], sampler)
        if not search.trials:
            study.enqueue_trial(self._parameters(search.start))
        drawn = study.ask(self._distributions).params
        return {name: _value(entry, drawn[name]) for name, entry in search.space.items()}

    def should_prune(self, trial: Run) -> bool:
        """Whether its best score so far is below the complete trials' median at this checkpoint."""
        if not _SAFE_SHARE <= trial.step / self._search.untuned["max_timestep"] < 1:
            return False
        complete = [self._frozen(each) for each in self._search.ranked_trials()]
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING)
        return pruner.prune(self._study(complete), self._frozen(trial))

    def importances(self) -> dict[str, float]:
        """Shares that sum to 1: how far each flag's values in the top trials differ from all."""
        ranked = self._search.ranked_trials()
        others = [each for each in self._search.trials if each.state not in _STATES]
        ranked += sorted(others, key=lambda each: -each.step)
        if len(ranked) < _TRIALS_FOR_IMPORTANCES or len(ranked) == len(others):
            return {}
        # The method looks only at the order, so trials without a score can take the last places.
        trials = [
            optuna.trial.create_trial(
                params=self._parameters(each.settings),
                distributions=self._distributions,
                value=-place,
            )
            for place, each in enumerate(ranked)
        ]
        with warnings.catch_warnings(action="ignore"):  # Of small samples, as the page does.
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_TOP_SHARE)
            found = optuna.importance.get_param_importances(
                self._study(trials), evaluator=evaluator
            )
        return {name: float(share) for name, share in found.items()}

    def _study(self, trials: list[FrozenTrial], sampler: Any = None) -> optuna.Study:
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(trials)
        return study

    def _frozen(self, trial: Run) -> FrozenTrial:
        # Checkpoints fall on other steps for other batch sizes, so they are compared by number.
        scores = {step // self._interval: score for step, score in trial.validations}
        return optuna.trial.create_trial(
            state=_STATES.get(trial.state, TrialState.PRUNED),
            value=trial.score if trial.state == "complete" else None,
            params=self._parameters(trial.settings),
            distributions=self._distributions,
            intermediate_values={} if trial.state in ("diverged", "failed") else scores,
        )

    def _parameters(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The values that lie in the space, as Optuna holds them: a choice by its place."""
        found = {}
        for name, entry in self._search.space.items():
            value = settings[name]
            if isinstance(entry, list) and value in entry:
                found[name] = entry.index(value)
            elif isinstance(entry, dict) and _is_in_range(entry, value):
                found[name] = value
        return found


def _distribution(entry: Any) -> BaseDistribution:
    if isinstance(entry, list):
        return CategoricalDistribution(range(len(entry)))
    return (IntDistribution if isinstance(entry["low"], int) else FloatDistribution)(**entry)


def _is_in_range(entry: dict[str, Any], value: float | None) -> bool:
    return value is not None and entry["low"] <= value <= entry["high"]


def _value(entry: Any, drawn: Any) -> Any:
    if isinstance(entry, list):
        return entry[drawn]
    if isinstance(drawn, int):
        return drawn
    # Three digits are easier to read and to type, unless the range is too narrow for them.
    short = float(f"{drawn:.3g}")
    is_close = abs(short - drawn) < (entry["high"] - entry["low"]) / 100
    return short if is_close and _is_in_range(entry, short) else drawn
