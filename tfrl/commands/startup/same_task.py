"""Holds a stored run to the task that its weights and scores belong to.

Code, data files and notebooks can all change behind unchanged flags. So the evidence is what the
environment does: in the survey's episode, and in the best checkpoint's validation, played again.
"""

import contextlib
import math
import os
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import load_tensorflow, make_compiler
from tfrl.config.fields import Trait, flags_with, flatten_config
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.plan import plan_of_validation
from tfrl.evaluation.tester import Showing, Tester
from tfrl.execution.executors import ThreadExecutor
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import StoredConfig, read_stored, write_config
from tfrl.runs.folder import RunFolder, undone_path
from tfrl.runs.settings.named_code import edited_code, stored_spelling
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import stored_fingerprint, write_spaces
from tfrl.runs.test_log import set_aside_tests_after
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log
from tfrl.training.checkpoint_manager import score_of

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
    stored, resumes = read_stored(folder), config.run.resume
    changes_play = _has_other_flags(stored, config, Trait.SHAPES_EPISODES)
    evidence = _evidence_without_weights(stored, config, spec, changes_play)
    if evidence and not resumes:
        raise _refusal(folder, evidence)
    best, new_best = Checkpoints(folder).best_if_intact(), None
    is_validated = config.checkpoints.validation_episode_count > 0
    if best and best.global_step <= latest.global_step and is_validated:
        with _validating(config, validation_spec, supervisor) as validate:
            now, before = validate(best), best.progress["best_score"]
            has_moved = not math.isclose(now.score, before, rel_tol=1e-4, abs_tol=1e-12)
            changes_score = changes_play or _has_other_flags(stored, config, Trait.SHAPES_SCORE)
            if has_moved and not (evidence or changes_score):
                has_moved = _is_beyond_chance(folder, spec, best, now, validate)
                if has_moved:
                    evidence = f"its best checkpoint scored {before:.5g}, and now {now.score:.5g}"
            metric = config.checkpoints.best_metric
            if resumes and (has_moved or best.progress["best_metric"] != metric):
                new_best = _best_of([(validate(latest), latest), (now, best)], metric)
    if evidence and not resumes:
        raise _refusal(folder, evidence)
    if evidence or new_best:
        return TaskChange(latest.global_step, evidence, new_best, changes_play)
    return None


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


def _has_other_flags(stored: StoredConfig, config: TrainConfig, trait: Trait) -> bool:
    values = flatten_config(config)
    return bool(stored.differing({name: values[name] for name in flags_with(TrainConfig, trait)}))


def _evidence_without_weights(
    stored: StoredConfig, config: TrainConfig, spec: EnvironmentSpec, changes_play: bool
) -> str:
    """The survey's episode or, for an environment that never repeats one, an edit of its code."""
    if not changes_play and plays_differently(stored.folder, spec):
        return "the same seed and actions now give another episode"
    if spec.fingerprint or spec.is_repeatable:
        return ""
    edited = list(edited_code(stored.code, config, Trait.ENVIRONMENT_CODE))
    return f"{edited[-1]} has been edited" if edited else ""


def _refusal(folder: RunFolder, evidence: str) -> TaskChanged:
    refusal = TaskChanged(
        f"The environment has changed since the run in {folder} trained on it: {evidence}. "
        "Add --start_over to move that run aside and begin anew, or --resume to keep its "
        "weights and score them again. If nothing was edited, it plays differently in each "
        "process, as it would by going through a set of strings: sort that."
    )
    refusal.evidence = evidence
    return refusal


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
