"""Turns --demonstrations into episodes."""

import itertools
from collections.abc import Iterable

import numpy as np

from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.backends.base import step_components
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.playing import Played, RulePlayer
from tfrl.evaluation.rules.rule import RuleEntry
from tfrl.experience.batch import concatenate
from tfrl.experience.demonstration import Demonstration
from tfrl.runs.settings.named_code import names_a_rule
from tfrl.spaces.observations import stack_observations
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.machine import machine_memory
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose
from tfrl.training.demonstrations.logged import LoggedEpisode, to_demonstration
from tfrl.training.demonstrations.minari_dataset import names_a_dataset, read_dataset

_FLAG = "demonstrations"
_USUAL_EPISODES, _USUAL_DECISIONS, _FEWEST_EPISODES = 200, 50_000, 10
_COPIES = 6
"""Learning holds the observations several times over."""
_EPISODES_PER_ROUND = 1 << 20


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
        """spec: with any opponents that a rule is to play against. has_memory: whether the network
        is recurrent, and so needs whole episodes.
        """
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
        if self._spec.observations.state_heads:
            raise UserError(
                f"--central_critic reads the environment's state(), which {entry} does not hold. "
                "Drop that, or give a rule."
            )
        if sets := self._spec.observations.sets:
            raise UserError(
                f"'{sets[0].name}' is a set, which {entry} cannot hold in columns of a fixed "
                "number. Give a rule or a run's folder."
            )
        if entry.endswith(".npz"):
            raise UserError(f"{entry} is no CSV file. For a run's own copy, name its source again.")
        logged: Iterable[LoggedEpisode]
        if is_file:
            from tfrl.training.demonstrations.csv_file import read_log  # Few runs need Arrow.

            path, given = user_path(entry), self._config.demonstration_format
            logged = read_log(path, given, self._spec, self._has_memory, self._supervisor)
        elif names_a_dataset(entry):
            logged = read_dataset(entry, self._spec)
        else:
            raise UserError(
                f"--{_FLAG}: there is no file or Minari dataset {entry}. Give file.py:function, a "
                "run's folder, a dataset's folder or id, or a CSV or Parquet file."
            )
        converted = (to_demonstration(each, self._spec) for each in logged)
        episodes = self._collected(itertools.islice(converted, count))
        if count and len(episodes) < count:
            log.warning(f"--demonstration_count={count}, but {entry} has only {len(episodes)}.")
        return episodes

    def play(self, dagger_round: int, driver: Actor | None) -> list[Demonstration]:
        """Episodes of the rule, or of a greedy driver whose states the rule labels."""
        config = self._config
        rule = RuleEntry(config.demonstrations, _FLAG, trusted=self._trusted).open_team(self._spec)
        count = config.demonstration_count or _USUAL_EPISODES
        enough = np.inf if config.demonstration_count else _USUAL_DECISIONS
        plan = demonstration_plan(self._spec, self._seed, dagger_round)
        with RulePlayer(self._spec, self._supervisor) as player:
            plays = (player.play(rule, plan, i, None, driver, bool(driver)) for i in range(count))
            played = (own for steps in plays for own in player.by_agent(list(steps)))
            return self._collected(
                (_demonstration(player, x, dagger_round) for x in played), enough
            )

    def _collected(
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
        if not kept:
            raise UserError(f"{self._config.demonstrations} holds no decisions.")
        # By agent, or the evenly spaced ones that cloning holds out might all be the same agent's.
        return sorted(kept, key=lambda each: self._spec.agent_of(each.observation)[0])


def demonstration_plan(spec: EnvironmentSpec, seed: int, dagger_round: int = 0) -> EpisodePlan:
    """Seeds that no training, validation or test episode has."""
    first = (1 + dagger_round) * _EPISODES_PER_ROUND
    return EpisodePlan(seed, Purpose.PROBE, spec.items, first)


def _demonstration(player: RulePlayer, played: Played, dagger_round: int) -> Demonstration:
    spec, steps, results = player.spec, played.steps, played.results
    observation = stack_observations([each.observation for each in played.sights])
    spec.value_check.enforce(
        observation,
        lambda row: (player.runner.name, f" at step {row[0]}"),
        np.arange(len(steps) + 1) < len(steps),
    )
    own = spec.lineup.active_parts()[spec.lineup.policy_of[played.agent]]
    # Under DAgger, the environment's flags are about the driver's action.
    active = [own if dagger_round else each.decision.step.active.get(0, own) for each in steps]
    return Demonstration(
        observation,
        np.array([each.mask for each in played.sights]),
        concatenate([each.decision.action for each in steps], 0),
        np.array(active),
        results["step_rewards"].copy(),
        step_components(results).copy(),
        results["steps"].copy(),
        results["terminated"].copy(),
        has_final_observation=True,
        dagger_round=dagger_round,
    )


def describe_demonstrations(episodes: list[Demonstration]) -> str:
    own = [each for each in episodes if not each.dagger_round]
    text = f"Demonstrations: {len(own):,} episodes, {sum(e.length for e in own):,} decisions"
    if not own[0].has_rewards:
        return f"{text}, without rewards"
    return f"{text}, mean return {np.mean([each.step_rewards.sum() for each in own]):.5g}"
