"""Turns --demonstrations into episodes."""

import itertools
from collections.abc import Iterable

import numpy as np

from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.rule import Rule, names_a_rule, open_rule
from tfrl.experience.demonstration import Demonstration
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.memory import machine_memory
from tfrl.system.messages import log
from tfrl.training.demonstrations.logged import LoggedEpisode, to_demonstration
from tfrl.training.demonstrations.minari_dataset import names_a_dataset, read_dataset
from tfrl.training.demonstrations.played import play_demonstrations

_FLAG = "demonstrations"
_USUAL_EPISODES, _USUAL_DECISIONS, _FEWEST_EPISODES = 200, 50_000, 10
_COPIES = 6
"""Learning holds the observations several times over."""


class DemonstrationSource:
    """A rule or a file, and the environment whose spaces its decisions must fit."""

    def __init__(
        self,
        config: DemonstrationConfig,
        spec: EnvironmentSpec,
        seed: int,
        trusted: tuple[str, ...],
        supervisor: Supervisor,
        has_memory: bool = False,
    ) -> None:
        """has_memory: whether the network is recurrent, and so needs whole episodes."""
        self._config, self._spec, self._seed = config, spec, seed
        self._trusted, self._supervisor = trusted, supervisor
        self._has_memory = has_memory

    def load(self) -> list[Demonstration]:
        entry, count = self._config.demonstrations, self._config.demonstration_count
        is_file = user_path(entry).is_file() and not names_a_rule(entry)
        if self._config.demonstration_format and not is_file:
            raise UserError(f"--demonstration_format is for a CSV file, and {entry} is none.")
        if names_a_rule(entry):
            return self.play(0, None)
        if self._config.dagger_rounds:
            raise UserError(f"--dagger_rounds needs a rule to ask, and {entry} is none.")
        if self._spec.config.repeats != (1,):
            raise UserError(
                f"{entry} has a decision for every step, so it does not suit --action_repeat. "
                "Drop that, or give a rule."
            )
        if entry.endswith(".npz"):
            raise UserError(f"{entry} is no CSV file. For a run's own copy, name its source again.")
        logged: Iterable[LoggedEpisode]
        if is_file:
            from tfrl.training.demonstrations.csv_file import CsvLog  # Few runs need Arrow.

            given, supervisor = self._config.demonstration_format, self._supervisor
            file = CsvLog(user_path(entry), given, self._spec, self._has_memory, supervisor)
            for line in file.describe():
                log.info(f"  {line}")
            logged = file.episodes()
        elif names_a_dataset(entry):
            logged = read_dataset(entry, self._spec)
        else:
            raise UserError(
                f"--{_FLAG}: there is no file or Minari dataset {entry}. Give file.py:function, a "
                "run's folder, a dataset's folder or id, or a CSV file."
            )
        converted = (to_demonstration(each, self._spec) for each in logged)
        if not (episodes := self._within_memory(itertools.islice(converted, count))):
            raise UserError(f"{entry} holds no decisions.")
        if count and len(episodes) < count:
            log.warning(f"--demonstration_count={count}, but {entry} has only {len(episodes)}.")
        return episodes

    def play(self, dagger_round: int, driver: Rule | None) -> list[Demonstration]:
        """Episodes of the rule, or of a driver whose states the rule labels."""
        config = self._config
        rule = open_rule(config.demonstrations, _FLAG, self._spec, trusted=self._trusted)
        count = config.demonstration_count or _USUAL_EPISODES
        enough = np.inf if config.demonstration_count else _USUAL_DECISIONS
        played = play_demonstrations(
            rule, driver, self._spec, self._seed, dagger_round, self._supervisor
        )
        with played as episodes:
            return self._within_memory(itertools.islice(episodes, count), enough)

    def _within_memory(
        self, episodes: Iterable[Demonstration], enough: float = np.inf
    ) -> list[Demonstration]:
        most = machine_memory() / _COPIES / self._spec.observations.bytes_per_step
        kept: list[Demonstration] = []
        decisions = 0
        for episode in episodes:
            if (decisions := decisions + episode.length) > most:
                raise UserError(
                    f"The demonstrations do not fit in memory beyond {len(kept):,} episodes. "
                    "Lower --demonstration_count."
                )
            kept.append(episode)
            if decisions >= enough and len(kept) >= _FEWEST_EPISODES:
                break
        return kept


def describe_demonstrations(episodes: list[Demonstration]) -> str:
    own = [each for each in episodes if not each.dagger_round]
    text = f"Demonstrations: {len(own):,} episodes, {sum(e.length for e in own):,} decisions"
    if not own[0].has_rewards:
        return f"{text}, without rewards"
    return f"{text}, mean return {np.mean([each.step_rewards.sum() for each in own]):.5g}"
