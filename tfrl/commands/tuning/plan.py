"""Decides between a new and a resumed search, and checks its settings. It writes nothing."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.commands.startup import fitting, games, preflight
from tfrl.commands.tuning.space import default_space, objection, read_space
from tfrl.config.commands import TuneConfig
from tfrl.config.fields import (
    Trait,
    build_config,
    flags_with,
    flatten_config,
    format_change,
    parse_values,
    settings_of,
)
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder, check_writable
from tfrl.runs.initialization import inherited_settings
from tfrl.runs.migrations import former_defaults
from tfrl.runs.opening import check_environment_is_named, new_folder, plan_run
from tfrl.runs.search_file import SEARCH_ENTRIES, Run, Search, SearchSpace, is_search, read_search
from tfrl.runs.settings.memory import check_before_probing
from tfrl.runs.settings.named_code import anchored, check_code_is_trusted, relocated
from tfrl.runs.settings.resolve import resolve, unused_flags
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable, start_folder, user_path
from tfrl.system.machine import core_count
from tfrl.system.messages import log

_CLUSTER = ("ray_address", "worker_count", "ray_files")
_FOR_THIS_COMMAND = ("log_dir", "trust_code", "start_over", *_CLUSTER)
_ALWAYS_STORED = ("env_type", "algorithm", "max_timestep", "seed", "best_metric")
_STORED_OPTIONS = ("trial_count", "finalist_count", "rerun_seed_count", "pruning")
_LEAN_RUNS = {"show_episodes": "none", "checkpoints_to_keep": 1}


class Plan(NamedTuple):
    """A search, and how this command runs it."""

    folder: Path
    search: Search
    flags: dict[str, Any]
    """The untuned settings, with this machine's flags and paths from the current folder."""
    config: TrainConfig
    """Of those flags. Its cluster is the search's, since each run stays on one machine."""
    slot_count: int
    slots_flag: str
    """The flag that has set `slot_count`, for a message. Empty if it follows from the cores."""
    starts_over: bool

    def flags_of(self, run: Run) -> dict[str, Any]:
        place = {"seed": run.seed, "log_dir": str(self.folder / run.folder)}
        return _LEAN_RUNS | self.flags | run.settings | place


def plan_search(given: Mapping[str, Any]) -> Plan:
    options = parse_values(TuneConfig, {k: given[k] for k in settings_of(TuneConfig) if k in given})
    flags = parse_values(TrainConfig, {k: v for k, v in given.items() if k not in options})
    here = {name: flags.pop(name) for name in _FOR_THIS_COMMAND if name in flags}
    own = build_config(TuneConfig, options)
    cluster = build_config(TrainConfig, here).cluster
    if cluster.ray_address and own.parallel_trials:
        raise UserError("On Ray, --worker_count says how many trials run at once.")
    if not cluster.ray_address and (unused := sorted(here.keys() & {"worker_count", "ray_files"})):
        log.warning(f"--{unused[0]} does nothing without --ray_address.")

    folder = user_path(here["log_dir"]).absolute() if here.get("log_dir") else None
    starts_over, trusted = here.get("start_over", False), here.get("trust_code", ())
    if folder and is_search(folder) and not starts_over:
        search = read_search(folder)
        located = _trusted_flags(folder, search, flags, trusted)
        if search.chose_by_tests:
            search.untuned |= _former_defaults(folder, search, located)
            located = _trusted_flags(folder, search, flags, trusted)
        _check_unchanged(folder, search, flags, own.search_space)
        if search.failure():
            search.retry_failed_runs()
        machine = flags_with(TrainConfig, Trait.MACHINE_SPECIFIC)
        flags = located | {name: flags[name] for name in machine if name in flags}
    else:
        if folder and starts_over and (is_search(folder) or _holds_runs(folder)):
            plan_run(flags | {"log_dir": str(folder), "start_over": True})
        elif folder:
            _check_is_unused(folder)
        search = _new_search(flags, own.search_space)
        search.options = {name: getattr(own, name) for name in _STORED_OPTIONS}
        flags = parse_values(TrainConfig, search.untuned)
    search.options |= {name: options[name] for name in _STORED_OPTIONS if name in options}
    search.chose_by_tests &= search.is_finished

    flags |= {"preset": "none", "trust_code": trusted}
    config = dataclasses.replace(resolve(flags).config, cluster=cluster)
    count = cluster.worker_count if cluster.ray_address else own.parallel_trials
    count_name = "worker_count" if cluster.ray_address else "parallel_trials"
    flag = f"--{count_name}={count}" if count else ""
    count = count or max(1, core_count() // config.run.thread_count)
    folder = folder or new_folder(config, "search")
    return Plan(folder, search, flags, config, count, flag, starts_over)


def _trusted_flags(
    folder: Path, search: Search, given: Mapping[str, Any], trusted: tuple[str, ...]
) -> dict[str, Any]:
    """A stored search's flags, with paths from the current folder."""
    located = relocated(parse_values(TrainConfig, search.untuned), Path(search.working_folder))
    unnamed = {name: value for name, value in located.items() if name not in given}
    check_code_is_trusted(RunFolder(folder), unnamed, trusted)
    return located


def _former_defaults(folder: Path, search: Search, located: dict[str, Any]) -> dict[str, Any]:
    """What `former_defaults` finds in the first trial that has left a folder."""
    trial = next((each for each in search.trials if RunFolder(folder / each.folder).is_run()), None)
    if not trial:
        return {}
    then = flatten_config(read_stored(RunFolder(folder / trial.folder)).config, Trait.NOT_STORED)
    now = flatten_config(resolve(located | trial.settings | {"preset": "none"}).config)
    set_apart = {*located, *search.space, *_LEAN_RUNS, *_FOR_THIS_COMMAND}
    return former_defaults(then, now, set_apart)


def _new_search(flags: dict[str, Any], space_file: str) -> Search:
    resolved = resolve(flags, inherited_settings(flags))
    config = resolved.config
    # Before the environment runs, since it may change the current folder.
    space_path = user_path(space_file).absolute() if space_file else None
    check_environment_is_named(flags, config)
    if config.environment.is_absent:
        raise UserError(
            "On a log, a search would pick the trial whose estimate errs the most. Add --env_type."
        )
    if not config.checkpoints.validation_episode_count:
        raise UserError("Trials are scored by their validations. Raise --validation_episode_count.")
    if config.tests_on_validation_data:
        raise UserError(
            "The tests of a search would play --validation_env_kwargs, by which it picks its "
            "winner, so their figures would be too good. Give --test_env_kwargs too: other data, "
            "or the same arguments if they set no data apart, as in a curriculum."
        )
    check_before_probing(config)
    spec = config.agent.acting_in(describe(config.environment, config.network.parameters_type))
    resolved = games.fit_to_game(fitting.fit_to_spaces(resolved, spec, flags), flags, spec)
    preflight.check_compatible(resolved.config, spec)
    for name, switch in unused_flags(resolved).items():
        log.warning(f"--{name} does nothing without --{switch}.")

    # The presets are spelled out, so that a searched flag does not move the others.
    chosen = [name for name, origin in resolved.origins.items() if not origin.endswith("defaults")]
    values = flatten_config(resolved.config)
    untuned = {name: values[name] for name in (*_ALWAYS_STORED, *chosen, *flags)}
    untuned["preset"] = "none"
    space = _space(untuned, flags, space_path, spec)
    untuned["preset"] = config.run.preset
    start = {name: values[name] for name in space}
    if not space_file:
        games.fit_search(space, start, spec)
    return Search(jsonable(untuned), space, jsonable(start), {}, str(start_folder()))


def _space(
    untuned: dict[str, Any], flags: Mapping[str, Any], path: Path | None, spec: EnvironmentSpec
) -> SearchSpace:
    """What to search. A flag that was given keeps its value."""
    algorithm = untuned["algorithm"]
    whole = read_space(path, algorithm) if path else default_space(untuned, algorithm, spec)
    space = {name: entry for name, entry in whole.items() if name not in flags}
    for name, entry in whole.items() if path else ():
        if name in flags:
            log.warning(f"--{name} is given, so it is not searched.")
        elif problem := objection(untuned, name, entry):
            log.warning(f"Unless other searched flags change that, {problem}")
    if not space:
        raise UserError(
            f"Nothing is left to search, since {', '.join(f'--{name}' for name in whole)} are "
            "given. Leave some out, or name others in a --search_space."
        )
    return space


def _check_unchanged(folder: Path, search: Search, flags: dict[str, Any], space_file: str) -> None:
    """Trials can be compared only if all share their settings and their space."""
    stored = parse_values(TrainConfig, search.untuned)
    then, now = anchored(stored, Path(search.working_folder)), anchored(flags, Path())
    free = flags_with(TrainConfig, Trait.MACHINE_SPECIFIC)

    def is_same(name: str) -> bool:
        return name in stored and (flags[name] == stored[name] or now[name] == then[name])

    changed = [
        format_change(name, value, stored.get(name, "not given"))
        for name, value in flags.items()
        if name not in free and not is_same(name)
    ]
    if space_file:
        space = read_space(user_path(space_file), stored["algorithm"])
        if {name: entry for name, entry in space.items() if name not in flags} != search.space:
            changed.append(f"what {space_file} now holds")
    if changed:
        raise UserError(
            f"The search in {folder} cannot go on with {', '.join(changed)}. "
            "For a new search, add --start_over or choose another --log_dir."
        )


def _holds_runs(folder: Path) -> bool:
    return RunFolder(folder).is_run() or bool(RunFolder(folder).seeds())


def _check_is_unused(folder: Path) -> None:
    check_writable(folder)
    if _holds_runs(folder):
        raise UserError(f"{folder} holds a run. Add --start_over, or choose another --log_dir.")
    if taken := [folder / each for each in SEARCH_ENTRIES if (folder / each).exists()]:
        raise UserError(f"The search would overwrite {taken[0]}. Choose another --log_dir.")
