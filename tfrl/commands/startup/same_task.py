"""Holds a stored run to the task that its weights and scores belong to.

Code, data files and notebooks can all change behind unchanged flags. So the evidence is what the
environment does: in the survey's episode, and in the best checkpoint's validation, played again.
"""

import contextlib
import math
import os
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.setup import load_tensorflow, make_compiler
from tfrl.config.fields import Trait, flatten_config
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.plan import plan_of_validation
from tfrl.evaluation.tester import Showing, Tester
from tfrl.execution.threads import ThreadExecutor
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder, undone_path
from tfrl.runs.settings.named_code import edited_code, stored_spelling
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import stored_fingerprint, write_spaces
from tfrl.runs.test_log import set_aside_tests_after
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log
from tfrl.training.checkpoint_manager import score_of

_PLAY = (
    "action_repeat",
    "repeat_filler",
    "max_episode_steps",
    "lift_step_limits",
    "terminal_on_life_loss",
)
_VALIDATION = (
    "seed",
    "best_metric",
    "validation_episode_count",
    "validation_opponents",
    "greedy",
    "episode_step_cap",
    "extrinsic_reward_manipulator",
)
"""These two: the flags that a resume may change, and that change episodes or their score."""
_STANDARD_ERRORS = 6
"""By which a validation that never repeats exactly must move. The best one was also a lucky one."""


class TaskChanged(UserError):
    """The refusal of a run whose environment has changed."""

    evidence = ""


class Played(NamedTuple):
    score: float
    returns: list[float]


class TaskChange(NamedTuple):
    """How a run's task or validation differs from what its folder records."""

    global_step: int
    evidence: str
    """Empty if only --resume's flags have changed the scores."""
    best: Checkpoint | None
    """The best of the checkpoints that were played again, with its new score."""
    changes_play: bool
    """Whether a flag such as --max_episode_steps has changed."""

    def apply(self, folder: RunFolder, config: TrainConfig, spec: EnvironmentSpec) -> None:
        """Records the new task. Call it with the folder locked."""
        checkpoints = Checkpoints(folder)
        if self.evidence:
            log.info(f"  The environment has changed: {self.evidence}.")
        if self.evidence or self.changes_play:
            set_aside_tests_after(folder, -1)
            if folder.baselines.exists():
                folder.baselines.replace(undone_path(folder.baselines))
        if self.best:
            kept = checkpoints.replace_best(self.best)
            log.info(
                f"  The best checkpoint is now from step {self.best.global_step:,}, with a score "
                f"of {self.best.progress['best_score']:.5g}. The former one is {kept}"
            )
        if self.evidence and config.agent.has_store:
            checkpoints.set_replay_aside()
            log.info("  The replay store is set aside, since its steps are from the former task.")
        write_config(folder, config, self.global_step)
        write_spaces(folder, spec)


def plays_differently(folder: RunFolder, spec: EnvironmentSpec) -> bool:
    """Whether the survey's episode differs from the one that the run recorded."""
    before = stored_fingerprint(folder)
    return bool(before and spec.fingerprint) and before != spec.fingerprint


def find_change(
    folder: RunFolder,
    config: TrainConfig,
    spec: EnvironmentSpec,
    validation_spec: EnvironmentSpec,
    latest: Checkpoint,
    supervisor: Supervisor,
) -> TaskChange | None:
    """None if the run may go on as it is. Refuses a changed task, unless --resume accepts it."""
    stored, evidence = read_stored(folder), ""
    has_same_flags = not stored.differing(_flags(config, *_PLAY))
    if has_same_flags and plays_differently(folder, spec):
        evidence = "the same seed and actions now give another episode"
    elif not spec.fingerprint and not spec.is_repeatable:
        for reference in edited_code(stored.code, config, Trait.ENVIRONMENT_CODE):
            evidence = f"{reference} has been edited"
    best, new_best = Checkpoints(folder).best_if_intact(), None
    is_validated = config.checkpoints.validation_episode_count > 0
    is_refused = bool(evidence) and not config.run.resume
    if best and best.global_step <= latest.global_step and is_validated and not is_refused:
        with _validating(config, validation_spec, supervisor) as validate:
            now, before = validate(best), best.progress["best_score"]
            is_close = math.isclose(now.score, before, rel_tol=1e-4, abs_tol=1e-12)
            is_comparable = not stored.differing(_flags(config, *_PLAY, *_VALIDATION))
            if is_comparable and not (is_close or evidence):
                is_close = not _is_beyond_chance(folder, spec, best, now, validate)
                moved = f"its best checkpoint scored {before:.5g}, and now {now.score:.5g}"
                evidence = "" if is_close else moved
            metric = config.checkpoints.best_metric
            if config.run.resume and not (is_close and best.progress["best_metric"] == metric):
                new_best = _best_of([(validate(latest), latest), (now, best)], metric)
    if evidence and not config.run.resume:
        refusal = TaskChanged(
            f"The environment has changed since the run in {folder} trained on it: {evidence}. "
            "Add --start_over to move that run aside and begin anew, or --resume to keep its "
            "weights and score them again. If nothing was edited, it plays differently in each "
            "process, as it would by going through a set of strings: sort that."
        )
        refusal.evidence = evidence
        raise refusal
    if not (evidence or new_best):
        return None
    return TaskChange(latest.global_step, evidence, new_best, not has_same_flags)


def check_same_demonstrations(folder: RunFolder, config: TrainConfig, is_finished: bool) -> None:
    """A run keeps a copy of its demonstrations, which an edit of their source outdates.

    A rule's file may hold the environment too, so an edit there stops only a finished run.
    """
    source, stored = config.demonstrations.demonstrations, read_stored(folder).code
    is_checked = source and (is_finished or os.path.isfile(user_path(source)))
    if is_checked and stored_spelling(source, stored) in edited_code(stored, config):
        raise TaskChanged(
            f"{source} has been edited since the run in {folder} learned from it. Add "
            "--start_over to move that run aside and begin anew, or undo the edit."
        )


def _flags(config: TrainConfig, *names: str) -> dict[str, Any]:
    return {name: value for name, value in flatten_config(config).items() if name in names}


def _best_of(candidates: list[tuple[Played, Checkpoint]], metric: str) -> Checkpoint:
    """The first of the best. One whose validation lacks the metric comes last."""
    scores = [-math.inf if math.isnan(played.score) else played.score for played, _ in candidates]
    if max(scores) == -math.inf:
        raise UserError(
            f"--best_metric={metric} is none of the statistics of this run's validations. Give "
            "one that metrics.jsonl has after 'validation_'."
        )
    played, checkpoint = candidates[scores.index(max(scores))]
    return checkpoint.as_best(metric, max(scores), played.returns)


def _is_beyond_chance(
    folder: RunFolder,
    spec: EnvironmentSpec,
    best: Checkpoint,
    now: Played,
    validate: Callable[[Checkpoint], Played],
) -> bool:
    """Whether the environment's own noise cannot explain that the best one's score has changed."""
    if spec.depends_on_history and not stored_fingerprint(folder):
        return False  # That score came from instances that had played earlier validations.
    if (spec.is_repeatable or spec.depends_on_history) and validate(best) == now:
        return True
    before = best.progress["best_returns"]
    if min(len(before), len(now.returns)) < 4:
        return False
    error = math.sqrt(sum(statistics.variance(x) / len(x) for x in (before, now.returns)))
    return abs(statistics.fmean(before) - statistics.fmean(now.returns)) > _STANDARD_ERRORS * error


@contextlib.contextmanager
def _validating(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> Iterator[Callable[[Checkpoint], Played]]:
    """Yields a function that validates a checkpoint on new instances, and writes nothing.

    A fault that --env_restarts allows ends the `with` block early.
    """
    load_tensorflow(config.agent, spec)
    agent = Agent(config.agent, spec, make_compiler(config.agent, spec))
    with ThreadExecutor(supervisor) as executor:
        tester = Tester(agent, spec, 1, config.run.environment_count, executor.make_eval_workers)

        def validate(checkpoint: Checkpoint) -> Played:
            own, step = config.checkpoints, checkpoint.global_step
            plan = plan_of_validation(spec, own, config.run.seed, step)
            with contextlib.closing(tester):
                rows, means = tester.evaluate(checkpoint.weights, plan, Showing())
            return Played(score_of(own.best_metric, means), [r["extrinsic_reward"] for r in rows])

        try:
            yield validate
        except FAULTS as fault:
            supervisor.count_restart("An evaluated environment", fault, "Its episodes are skipped")
