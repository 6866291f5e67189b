"""`--seeds`: trains and tests one run for each seed, each in its own subfolder."""

import shlex
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.commands.isolation import finish_run, start_run, stop_run
from tfrl.commands.startup.environments import shared_environment
from tfrl.commands.startup.same_task import check_same_demonstrations
from tfrl.commands.test import test_run
from tfrl.commands.train import is_finished, train
from tfrl.config.fields import Trait, flatten_config, parse_values
from tfrl.environment.supervisor import FAULTS
from tfrl.report.comparison import Comparison
from tfrl.report.comparison_files import comparison_page, describe_group
from tfrl.report.pages import write_page
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import find_log_dir, move_aside, plan_run
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.system.files import user_path
from tfrl.system.machine import core_count
from tfrl.system.messages import log
from tfrl.system.processes.parent import ChildProcess
from tfrl.system.watchdog import TICK


class _Plan(NamedTuple):
    parent: RunFolder
    waiting: list[dict[str, Any]]
    """The flags of each run that has work to do."""
    max_running: int


def train_all(given: Mapping[str, Any], interrupt: threading.Event) -> None:
    """Trains the one run, or the several, that the flags ask for."""
    flags = parse_values(TrainConfig, given)
    if "seeds" not in flags:
        train(flags, interrupt)
        return
    parent, waiting, max_running = _plan(flags, interrupt)
    with parent.locked():
        if flags.get("start_over"):
            move_aside(parent)
        try:
            failures = _train_each(waiting, max_running, interrupt) if waiting else {}
        finally:
            _write_comparison(parent)
    if errors := {seed: e for seed, e in failures.items() if not isinstance(e, Interrupted)}:
        message = "\n".join(f"seed {seed}: {error}" for seed, error in sorted(errors.items()))
        if all(isinstance(each, UserError) for each in errors.values()):
            raise UserError(message)
        raise EnvironmentFailure(message)
    if interrupt.is_set() or failures:
        log.info(f"The same command, with --log_dir={parent}, finishes the seeds.")
        raise Interrupted
    log.info(f"All seeds are done. Where to look:\n  Report {parent.report}")
    log.info(f"  Test   tfrl test --log_dir={shlex.quote(str(parent))}")


def test_all(flags: Mapping[str, Any], interrupt: threading.Event) -> None:
    """Tests the run in the folder, or each of its seeds."""
    parent = find_log_dir(flags.get("log_dir"))
    if parent.is_run() or not (folders := parent.seeds()):
        test_run({**flags, "log_dir": parent.path}, interrupt)
        return
    problems = []
    for folder in folders:
        try:
            test_run({**flags, "log_dir": folder.path}, interrupt)
        except UserError as error:
            problems.append(str(error))
    if len(problems) < len(folders) and (comparison := _write_comparison(parent)):
        for group in comparison.groups:
            log.info("\n".join(describe_group(group)))
        log.info(f"  Report  {parent.report}")
    if problems:
        raise UserError("\n".join(dict.fromkeys(problems)))


def _plan(flags: dict[str, Any], interrupt: threading.Event) -> _Plan:
    """Nothing is written."""
    seeds = flags.pop("seeds")
    if "seed" in flags:
        raise UserError("Give either --seed or --seeds.")
    if not seeds or len(set(seeds)) < len(seeds):
        raise UserError("--seeds takes different numbers, such as --seeds=1,2,3.")
    named = flags.get("log_dir")
    starts_over = flags.get("start_over")
    parent = (
        RunFolder(user_path(named).absolute()) if named and not starts_over else plan_run(flags)[0]
    )
    if parent.is_run() and not starts_over:
        raise UserError(
            f"{parent} holds a single run. For --seeds, add --start_over or choose another "
            "--log_dir."
        )
    parent.check_is_free()
    # Seeds that have not begun take the settings of one that has, so that all stay alike.
    inherited = {}
    begun = [each for each in parent.seeds() if Checkpoints(each).steps() and not starts_over]
    if begun:
        template = plan_run(flags | {"log_dir": begun[0].path})[1].config
        inherited = flatten_config(template, Trait.NOT_STORED)
        del inherited["earlier_budgets"]  # That is its history, and a new seed has none.
        for folder in set(begun) - {parent.seed(seed) for seed in seeds}:
            theirs = flatten_config(read_stored(folder).config)
            if any(theirs[name] != value for name, value in inherited.items() if name != "seed"):
                log.warning(f"{folder} is not among --seeds, and keeps its other settings.")
    waiting, stored, finished = [], [], []
    for seed in seeds:
        folder = parent.seed(seed)
        seed_flags = flags | {"seed": seed, "log_dir": str(folder)}
        if folder in begun:
            stored.append(seed_flags)
        else:
            seed_flags = inherited | seed_flags
        config = plan_run(seed_flags)[1].config
        # Under --resume a finished run may have to be scored again, which it finds out itself.
        is_checked_here = folder in begun and not config.run.resume
        if is_checked_here and is_finished(Checkpoints(folder).latest(), config):
            finished.append(f"seed {seed}: The run in {folder} is finished.")
        else:
            waiting.append(seed_flags | {"start_over": False})
    # New seeds must not join those of another task either.
    earlier = stored or [flags | {"log_dir": str(each)} for each in begun[:1]]
    if config.environment.is_absent:
        for folder, resolved in map(plan_run, earlier):
            check_same_demonstrations(folder, resolved.config, is_finished=True)
        is_parallel = True
    else:
        with shared_environment(config, interrupt) as environment:
            for each in () if config.run.resume else earlier:
                environment.check_is_unchanged(each)
            is_parallel = len(waiting) > 1 and environment.allows_runs_at_once()
    for line in finished:
        log.info(line)
    return _Plan(parent, waiting, 2 * core_count() if is_parallel else 1)  # More would fill memory.


def _train_each(
    waiting: list[dict[str, Any]], max_running: int, interrupt: threading.Event
) -> dict[int, Exception]:
    """Trains the seeds, and returns their errors. One seed's failure does not stop the others."""
    running: dict[int, ChildProcess] = {}
    failures: dict[int, Exception] = {}
    log.info(f"Training seeds {', '.join(str(each['seed']) for each in waiting)}")
    try:
        while running or (waiting and not interrupt.is_set()):
            while waiting and len(running) < max_running and not interrupt.is_set():
                flags = waiting.pop(0)
                running[flags["seed"]] = child = start_run(flags)
                child.log_prefix = f"seed {flags['seed']}: "
            for seed, child in list(running.items()):
                if interrupt.is_set():
                    child.stop()
                if child.has_answered(TICK / len(running)):
                    try:
                        finish_run(running.pop(seed), interrupt.is_set())
                    except (*FAULTS, Interrupted) as error:
                        failures[seed] = error
    finally:
        for child in running.values():
            stop_run(child)
    return failures


def _write_comparison(parent: RunFolder) -> Comparison | None:
    if not (folders := parent.seeds()):
        return None
    try:
        comparison = Comparison(folders)
    except UserError as error:  # It must not hide the result, or the error, that led here.
        log.warning(f"The seeds cannot be compared. {error}")
        return None
    write_page(parent.report, comparison_page(comparison, parent.path))
    return comparison
