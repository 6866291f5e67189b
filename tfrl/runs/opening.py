"""Finds a run's folder, decides between a new and a resumed run, and clears it for --start_over."""

import dataclasses
import datetime
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.algorithms.ops.schedules import Budget, Schedule
from tfrl.config.environment import MAZE, NO_ENVIRONMENT, EnvironmentConfig
from tfrl.config.fields import (
    PRESET_FOLDER,
    Trait,
    build_config,
    flags_with,
    flatten_config,
    format_change,
    format_value,
    parse_values,
)
from tfrl.config.run import RunConfig
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.columns_file import read_columns
from tfrl.runs.config_file import NOT_STORED, read_stored
from tfrl.runs.folder import CONFIG_FILE, INDEX, RunFolder, check_writable
from tfrl.runs.initialization import inherited_settings, source_folder
from tfrl.runs.search_file import BEST_FILE, SEARCH_ENTRIES, SEARCH_FILE, is_search
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.resolve import Resolved, algorithm_defaults, read_settings_file, resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.settings.validation import schedule_shapes, validate
from tfrl.system.errors import UserError
from tfrl.system.files import start_folder, user_path
from tfrl.system.imports import class_name
from tfrl.system.masking import masked
from tfrl.system.messages import log

LOGS = Path("logs")
_OF_OTHER_ENVIRONMENTS = ("env_wrappers", "atari_preprocessing", "terminal_on_life_loss")
_STOPS_LEARNING_AT_ZERO = ("learning_rate", "clip", "tau")


def find_log_dir(log_dir: str | os.PathLike[str] | None) -> RunFolder:
    """The given folder, or else the newest under logs/. It holds one run or several seeds."""
    if log_dir is not None and log_dir != "auto":
        return RunFolder(user_path(log_dir).absolute())
    configs = [*LOGS.glob(f"*/{CONFIG_FILE}"), *LOGS.glob(f"*/seed_*/{CONFIG_FILE}")]
    if not configs:
        raise UserError(f"There is no run under {LOGS}/. Train one first, or give --log_dir.")
    newest = max(configs, key=lambda path: path.stat().st_mtime)
    return RunFolder(LOGS.absolute() / newest.relative_to(LOGS).parts[0])


def find_run(log_dir: str | os.PathLike[str] | None) -> RunFolder:
    """As `find_log_dir`, but raises unless the folder holds exactly one run."""
    folder = find_log_dir(log_dir)
    if folder.is_run():
        return folder
    if seeds := folder.seeds():
        raise UserError(f"{folder} holds several seeds. Name one, as in --log_dir={seeds[0]}")
    if is_search(folder.path):
        raise UserError(
            f"{folder} holds a search. Name one of the runs in its reruns/, or train a new one "
            f"with --preset={folder.path / BEST_FILE}"
        )
    inner = sorted(path.parent for path in folder.path.glob(f"*/{CONFIG_FILE}"))
    fix = f"Did you mean {inner[-1]}?" if inner else "Give the folder that training printed."
    raise UserError(f"--log_dir={folder} holds no run, so no checkpoint. {fix}")


def plan_run(given: Mapping[str, Any]) -> tuple[RunFolder, Resolved]:
    """Returns the folder and config of the new or resumed run for these flags. Writes nothing."""
    flags = parse_values(TrainConfig, given)
    if flags.get("resume") and flags.get("start_over"):
        raise UserError("Give either --resume or --start_over.")
    if flags.get("log_dir") is None:
        if flags.get("resume"):
            raise UserError("--resume needs the run's folder. Add --log_dir.")
        resolved = _new_run(flags)
        path = new_folder(resolved.config)
    else:
        path = user_path(flags["log_dir"])
        resolved = _run_in(RunFolder(path), flags)
    check_writable(path)
    return RunFolder(path.absolute()), resolved


def _run_in(folder: RunFolder, flags: dict[str, Any]) -> Resolved:
    if flags.get("start_over") and (folder.is_run() or is_search(folder.path) or folder.seeds()):
        resolved = _new_run(flags)
        if "env_type" not in {*flags, *resolved.origins}:
            _check_is_complete(folder, resolved)
        _check_needs_nothing_in(folder, resolved.config)
        check_writable(folder.path.resolve().parent)
        return resolved
    check_writable(folder.path)
    _check_safe_to_train(folder)
    if Checkpoints(folder).steps() or _relies_on_stored(folder, flags):
        return _resumed(folder, flags)
    return _new_run(flags)


def _new_run(flags: dict[str, Any]) -> Resolved:
    resolved = resolve(flags, inherited_settings(flags))
    check_environment_is_named(flags, resolved.config)
    source = resolved.config.run.initialize_from
    return _with_columns_of(source_folder(source), resolved) if source else resolved


def _with_columns_of(folder: RunFolder, resolved: Resolved) -> Resolved:
    """Weights that began with a log see any environment as its columns."""
    config = resolved.config.with_environment(columns=read_columns(folder))
    return dataclasses.replace(resolved, config=config)


def _check_needs_nothing_in(folder: RunFolder, config: TrainConfig) -> None:
    """Once the old run has moved, a flag that names it would name the new one."""
    values = flatten_config(config)
    for flag in ("initialize_from", *flags_with(TrainConfig, Trait.TAKES_RULES)):
        for entry in [values[flag]] if isinstance(values[flag], str) else values[flag]:
            path = user_path(entry).resolve()
            run = path.parent.parent if path.suffix == ".npz" else path
            if entry and run == folder.path.resolve():
                raise UserError(
                    f"--{flag}={entry} names the run that --start_over would move. Choose another "
                    "--log_dir for the new run."
                )


def _check_is_complete(folder: RunFolder, resolved: Resolved) -> None:
    """A new run takes nothing from the old one, so without an environment it would be the maze."""
    runs = [folder] if folder.is_run() else folder.seeds()
    old = read_stored(runs[0]).config.environment.env_type if runs else "..."
    if old != resolved.config.environment.env_type:
        task = "--demonstrations" if old == NO_ENVIRONMENT else f"--env_type={old}"
        raise UserError(
            f"--start_over keeps none of the settings in {folder}. Give {task} and any "
            "other flags again."
        )


def _relies_on_stored(folder: RunFolder, flags: dict[str, Any]) -> bool:
    """Whether a run with no checkpoint keeps its stored config. Complete flags replace it."""
    if not folder.config.exists():
        return False
    env_type = read_stored(folder).config.environment.env_type
    names_the_task = "demonstrations" if env_type == NO_ENVIRONMENT else "env_type"
    is_partial = names_the_task not in flags and env_type != EnvironmentConfig.env_type
    return bool(flags.get("resume")) or is_partial or flags.keys() <= set(NOT_STORED)


def _resumed(folder: RunFolder, flags: dict[str, Any]) -> Resolved:
    """The config of a resumed run: its stored settings, updated by the flags that may change."""
    run = read_stored(folder)
    config = run.located()
    stored = flatten_config(config)
    unnamed = {name: value for name, value in stored.items() if name not in flags}
    check_code_is_trusted(folder, unnamed, flags.get("trust_code", ()))
    if config.cluster.names_a_host and "ray_address" not in flags:
        # The folder may come from anyone, and a cluster is sent the user's files.
        raise UserError(
            f"The run in {folder} was on a cluster. If it is yours, add "
            f"--ray_address={config.cluster.ray_address}. For threads, add --ray_address=."
        )
    changed = run.differing(flags)

    def differences(names: list[str]) -> str:
        return ", ".join(format_change(name, flags[name], stored[name]) for name in names)

    unchangeable = flags_with(TrainConfig, Trait.FIXED)
    # A class from Python equals its stored name, and only the flags hold the class itself.
    unchanged = {name: value for name, value in flags.items() if name not in changed}
    before = build_config(TrainConfig, stored | unchanged)
    config = build_config(TrainConfig, stored | flags)
    if "algorithm" not in changed and before.agent.has_store and config.agent.has_store:
        unchangeable += flags_with(TrainConfig, Trait.FIXED_BY_REPLAY)
        if before.environment.repeats[-1] > 1:  # Stored rewards are discounted over the repeats.
            unchangeable.append("gamma")
    # A key may be replaced. The task is checked by what the environment does.
    visible = [name for name in changed if masked(flags[name]) != masked(stored[name])]
    if fixed := [name for name in visible if name in unchangeable]:
        raise UserError(
            f"The run in {folder} cannot go on with {differences(fixed)}. "
            "For a new run, add --start_over or choose another --log_dir."
        )
    of_machine = flags_with(TrainConfig, Trait.MACHINE_SPECIFIC)
    if set(changed) - set(of_machine) and not flags.get("resume"):
        raise UserError(
            f"The run in {folder} has other settings: {differences(changed)}. "
            "Add --resume to go on with the new ones. For a new run, add --start_over or choose "
            "another --log_dir."
        )
    config = with_continued_schedules(before, config, max(Checkpoints(folder).steps(), default=0))
    validate(config)
    defaults = flatten_config(build_config(TrainConfig, {}))
    special = algorithm_defaults(config.choice.algorithm)
    origins = {k: "the run" for k, v in stored.items() if v != defaults[k] or k in special}
    return _with_columns_of(folder, Resolved(config, origins | dict.fromkeys(changed, "flags")))


def new_folder(config: TrainConfig, kind: str = "") -> Path:
    name = re.sub(r"[^\w.-]+", "_", config.task_name.rpartition(":")[2])
    algorithm = re.sub(r"\W+", "_", class_name(config.choice.algorithm))
    time = f"{datetime.datetime.now():%Y%m%d-%H%M%S}"
    token = secrets.token_hex(3)  # Runs may start in the same second.
    return start_folder() / LOGS / "_".join(filter(None, [name, algorithm, kind, time, token]))


def _check_safe_to_train(folder: RunFolder) -> None:
    """Raises unless training can use the folder without overwriting other results."""
    if folder.config.exists():
        read_stored(folder)
        if folder.test_statistics.exists() and not Checkpoints(folder).steps():
            raise UserError(
                f"The run in {folder} has lost its checkpoints. Add --start_over, or choose "
                "another --log_dir."
            )
    elif is_search(folder.path):
        raise UserError(
            f"{folder} holds a search. To train with its result, give --preset="
            f"{folder.path / BEST_FILE} and another --log_dir."
        )
    elif seeds := folder.seeds():
        listed = ",".join(each.path.name.removeprefix("seed_") for each in seeds)
        raise UserError(f"{folder} holds several seeds. Add --seeds={listed} to go on with them.")
    elif taken := folder.in_the_way():
        raise UserError(
            f"{folder} has no {CONFIG_FILE}, and training would overwrite its {taken[0].name}. "
            "Choose another --log_dir."
        )


def move_aside(folder: RunFolder) -> None:
    """For --start_over: moves a run, its seeds or a search to a new folder beside this one. The
    user's own files stay. Call it with the folder locked.
    """
    if folder.is_run():
        entries = folder.own_entries()
    elif is_search(folder.path):
        entries = [path for path in folder.path.iterdir() if path.name in (*SEARCH_ENTRIES, INDEX)]
    elif seeds := folder.seeds():
        entries = [*(each.path for each in seeds), *folder.path.glob(INDEX)]
    else:
        return
    stem = f"{folder.path.resolve()}_old_{datetime.datetime.now():%Y%m%d-%H%M%S}"
    aside, count = Path(stem), 1
    while aside.exists():
        count += 1
        aside = Path(f"{stem}_{count}")
    aside.mkdir()
    # These go last, so that after a kill the folder is still known as what it was.
    for path in sorted(entries, key=lambda path: path.name in (CONFIG_FILE, SEARCH_FILE)):
        shutil.move(path, aside)
    log.info(f"What was in {folder} is now in {aside}")


def check_environment_is_named(flags: Mapping[str, Any], config: TrainConfig) -> None:
    """Refuses the built-in maze where the settings show that another environment was meant.

    For a new run, search or check. flags: those that the user gave, parsed.
    """
    if "env_type" in flags or config.run.initialize_from or config.environment.env_type != MAZE:
        return
    preset = _preset_file(flags.get("preset", RunConfig.preset))
    if "env_type" in preset:
        return
    meant = [each for each in preset.get("environments", ()) if each != MAZE]
    for name, value in _signs_of_another(flags, meant):
        example = f", such as {meant[0]}" if meant else ""
        raise UserError(
            f"--{name}={format_value(value)} needs its environment, and none is named. "
            f"Add --env_type{example}. For the built-in maze, add --env_type={MAZE}."
        )


def _preset_file(choice: str) -> dict[str, Any]:
    paths = PRESET_FOLDER / f"{choice.lower()}.toml", user_path(choice)
    return next((read_settings_file(each) for each in paths if each.is_file()), {})


def _signs_of_another(flags: Mapping[str, Any], of_preset: list[str]) -> Iterator[tuple[str, Any]]:
    if of_preset:
        yield "preset", flags["preset"]
    if (source := flags.get("demonstrations")) and source.lower() != "random":
        yield "demonstrations", source
    # A run that serves as a baseline is held to the environment's spaces. A rule cannot be.
    yield from (("baselines", each) for each in flags.get("baselines", ()) if ":" in each)
    yield from ((name, flags[name]) for name in _OF_OTHER_ENVIRONMENTS if flags.get(name))


def with_continued_schedules(
    before: TrainConfig, config: TrainConfig, global_step: int
) -> TrainConfig:
    """Records a changed --max_timestep, so that schedules go on from where they are."""
    old, new = before.run.max_timestep, config.run.max_timestep
    if new == old:
        return config
    if new > old:
        _check_learning_goes_on(config)
    budget = Budget(old, config.optimizer.earlier_budgets).changed(global_step, new)
    return config.with_flags(earlier_budgets=budget.earlier)


def _check_learning_goes_on(config: TrainConfig) -> None:
    """Refuses a schedule that a period of its own takes to 0 before the run ends."""
    values, shapes = flatten_config(config), schedule_shapes(config)
    for name in _STOPS_LEARNING_AT_ZERO:
        period = values[f"{name}_decay_steps"]
        schedule = Schedule(shapes[name], period, values[f"{name}_decay_rate"])
        if schedule.falls_to_zero and period and period < config.run.max_timestep:
            raise UserError(
                f"--{name}_decay_steps={period} takes that schedule to 0, so nothing would be "
                f"learned after that step. Add --{name}_decay_rate=0.1 to go on at a tenth."
            )
