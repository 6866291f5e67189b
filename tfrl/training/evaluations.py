"""What a run plays at each checkpoint: its validation and any test, beside their --baselines."""

from collections.abc import Callable
from typing import Any

from tfrl.config.outputs import CheckpointConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.baselines import Baselines, open_baselines
from tfrl.evaluation.episode import Rows
from tfrl.evaluation.plan import EvalPlan, plan_of_test, plan_of_validation
from tfrl.evaluation.tester import Tester
from tfrl.runs.folder import RunFolder
from tfrl.runs.test_log import TestSettings, describe_comparisons
from tfrl.system.errors import CannotOpen
from tfrl.system.files import json_line, write_text
from tfrl.system.messages import log

TAKING_TURNS = "Training closes its environments for each validation, and then starts new episodes."


class Evaluations:
    """The episodes of validation and of --test_after_saving, and the baselines' results on them.

    All checkpoints play the same episodes, so the baselines play only once.
    """

    def __init__(
        self,
        config: CheckpointConfig,
        seed: int,
        validation_spec: EnvironmentSpec,
        test_spec: EnvironmentSpec | None,
    ) -> None:
        self.config, self._seed = config, seed
        self.validation_spec, self.test_spec = validation_spec, test_spec
        self.validation_baselines: Baselines | None = None
        self.test_baselines: Baselines | None = None
        self._compared: dict[str, Any] = {}

    def validation_plan(self, global_step: int) -> EvalPlan:
        return plan_of_validation(self.validation_spec, self.config, self._seed, global_step)

    def test_settings(self, spec: EnvironmentSpec) -> TestSettings:
        own = self.config
        return TestSettings.of(
            spec, own.episode_count, own.greedy, self._seed, own.episode_step_cap
        )

    def play_baselines(self, trusted: tuple[str, ...], supervisor: Supervisor) -> None:
        """Before training, so that a rule fails before any time has gone into that."""
        spec, config = self.validation_spec, self.config
        rules = open_baselines(config.baselines, spec, config.greedy, trusted)
        self.validation_baselines = Baselines(rules, spec, self.validation_plan(0), supervisor)
        self.validation_baselines.raise_failures()
        if self.test_spec:
            plan = plan_of_test(self.test_spec, self.test_settings(self.test_spec), 0)
            self.test_baselines = Baselines(rules, self.test_spec, plan, supervisor)
            self.test_baselines.raise_failures()
        for name, each in self.validation_baselines.statistics.items():
            log.info(f"  Baseline {name} returns {each['extrinsic_reward']:.5g} in validation")

    def write_baselines(
        self, folder: RunFolder, global_step: int, rows: Rows | None = None
    ) -> None:
        """Writes their results, with the agent's leads if it has played. rows: its episodes."""
        if not (played := self.validation_baselines):
            return
        if rows:
            self._compared = played.compare(rows)
        line = {
            "global_step": global_step,
            "episode_count": self.validation_plan(global_step).episode_count,
            "baselines": self._compared or played.statistics,
        }
        folder.with_disk_space(lambda: write_text(folder.baselines, json_line(line)))

    def conclude(self) -> None:
        if self._compared:
            heading = f"In the last validation, of {self.config.validation_episode_count} episodes:"
            log.info("\n  ".join([heading, *describe_comparisons(self._compared)]))


class Testers:
    """Their environments are open beside training's or, if that is impossible, in their place."""

    def __init__(
        self,
        validation: Tester,
        test: Tester | None,
        release_environments: Callable[[], None] | None,
        takes_turns: bool,
        has_own_processes: bool,
    ) -> None:
        """release_environments: closes those of training until its next rollout, if training pauses
        for checkpoints. takes_turns: it is known that they cannot be open together.
        has_own_processes: training has no use for those in which they play, and need not wait.
        """
        self.validation, self.test = validation, test
        self._release_environments, self._takes_turns = release_environments, takes_turns
        self._has_own_processes, self._has_played = has_own_processes, False

    @property
    def can_play_during_training(self) -> bool:
        """Only after a first validation has shown that their environments open beside those."""
        is_alone = self._has_own_processes and self.validation.plays_elsewhere and not self.test
        return is_alone and self._has_played and not self._takes_turns

    def close(self) -> None:
        self.validation.close()
        if self.test:
            self.test.close()

    def in_turn(self, evaluate: Callable[..., Any], *arguments: Any) -> Any:
        self._has_played = True
        if not self._takes_turns or not self._release_environments:
            try:
                return evaluate(*arguments)
            except CannotOpen as error:
                if not self._release_environments:
                    raise CannotOpen(
                        f"{error} Validation opens its environments beside training's. They cannot "
                        "take turns under --overlap, on Ray, or on several asynchronous threads."
                    ) from error.__cause__
        self.close()
        self._release_environments()
        try:
            result = evaluate(*arguments)
        finally:
            self.close()
        if not self._takes_turns:
            log.info(f"No more environments could be opened. {TAKING_TURNS}")
        self._takes_turns = True
        return result
