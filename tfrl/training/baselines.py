"""--baselines during training. They play once, since all checkpoints play the same episodes."""

from typing import Any

from tfrl.config.outputs import CheckpointConfig
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.baselines import Baselines, Rows, open_baselines
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.tester import plan_of_test
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.test_log import TestSettings, describe_comparisons
from tfrl.system.files import json_line, write_text
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose


def plan_of_validation(
    spec: EnvironmentSpec, config: CheckpointConfig, seed: int, global_step: int
) -> EvalPlan:
    count = config.validation_episode_count or CheckpointConfig.validation_episode_count
    episodes = EpisodePlan(seed, Purpose.VALIDATION, spec.items)
    return EvalPlan(episodes, count, config.greedy, config.episode_step_cap, global_step)


class TrainingBaselines:
    """The baselines' results on the validation episodes, and on those of --test_after_saving."""

    def __init__(
        self,
        folder: RunFolder,
        config: TrainConfig,
        validation_spec: EnvironmentSpec,
        test_spec: EnvironmentSpec | None,
        supervisor: Supervisor,
    ) -> None:
        """Plays them, so that a rule fails before any time has gone into training."""
        own, seed = config.checkpoints, config.run.seed
        rules = open_baselines(own.baselines, validation_spec, own.greedy, config.run.trust_code)
        plan = plan_of_validation(validation_spec, own, seed, 0)
        self._folder, self._count = folder, plan.episode_count
        self.validation, self.test = Baselines(rules, validation_spec, plan, supervisor), None
        self.validation.raise_failures()
        if test_spec:
            counts = own.episode_count, own.greedy, seed, own.episode_step_cap
            plan = plan_of_test(test_spec, TestSettings.of(test_spec, *counts), 0)
            self.test = Baselines(rules, test_spec, plan, supervisor)
            self.test.raise_failures()
        self._latest: dict[str, Any] = {}
        for name, each in self.validation.statistics.items():
            log.info(f"  Baseline {name} returns {each['extrinsic_reward']:.5g} in validation")

    def start(self, global_step: int) -> None:
        self._write(global_step, self.validation.statistics)

    def note_validation(self, global_step: int, rows: Rows) -> None:
        self._latest = self.validation.compare(rows)
        self._write(global_step, self._latest)

    def conclude(self) -> None:
        if self._latest:
            heading = f"In the last validation, of {self._count} episodes:"
            log.info("\n  ".join([heading, *describe_comparisons(self._latest)]))

    def _write(self, global_step: int, baselines: dict[str, Any]) -> None:
        line = {"global_step": global_step, "episode_count": self._count, "baselines": baselines}
        self._folder.with_disk_space(lambda: write_text(self._folder.baselines, json_line(line)))
