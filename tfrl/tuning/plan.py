"""Decides between a new and a resumed search, and checks its settings. It writes nothing."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.commands import games, preflight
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
from tfrl.run_config.memory import check_before_probing
from tfrl.run_config.named_code import check_code_is_trusted
from tfrl.run_config.named_paths import anchored, relocated
from tfrl.run_config.resolve import resolve, unused_flags
from tfrl.run_config.schema import TrainConfig
from tfrl.storage import run_folder
from tfrl.storage.config_file import is_run, seed_folders
from tfrl.storage.initialization import inherited_settings
from tfrl.storage.search_file import (
    BEST_FILE,
    PRIVATE_FOLDER,
    SEARCH_FILE,
    Search,
    SearchSpace,
    is_search,
    read_search,
)
from tfrl.system.cores import core_count
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable, user_path
from tfrl.system.messages import log
from tfrl.tuning.space import default_space, objection, read_space

_CLUSTER = ("ray_address", "worker_count", "ray_files")
_FOR_THIS_COMMAND = ("log_dir", "trust_code", *_CLUSTER)
_ALWAYS_STORED = ("env_type", "algorithm", "max_timestep", "seed", "best_metric")
_STORED_OPTIONS = ("trial_count", "finalist_count", "rerun_seed_count", "pruning")
_OWN_FILES = (SEARCH_FILE, BEST_FILE, PRIVATE_FOLDER, "trials", "reruns")


class Plan(NamedTuple):
    """A search, and how this command runs it."""

    folder: Path
    search: Search
    flags: dict[str, Any]
    """The untuned settings, with this machine's flags and paths from the current folder."""
    config: TrainConfig
    """Of those flags. Its cluster is the search's, since each run stays on one machine."""
    slot_count: int


def plan_search(given: Mapping[str, Any]) -> Plan:
    options = parse_values(TuneConfig, {k: given[k] for k in settings_of(TuneConfig) if k in given})
    flags = parse_values(TrainConfig, {k: v for k, v in given.items() if k not in options})
    here = {name: flags.pop(name) for name in _FOR_THIS_COMMAND if name in flags}
    own = build_config(TuneConfig, options).search
    cluster = build_config(TrainConfig, here).cluster
    if cluster.ray_address and own.parallel_trials:
        raise UserError("On Ray, --worker_count says how many trials run at once.")
    if not cluster.ray_address and (unused := sorted(here.keys() & {"worker_count", "ray_files"})):
        log.warning(f"--{unused[0]} does nothing without --ray_address.")

    folder = user_path(here["log_dir"]) if here.get("log_dir") else None
    if folder and is_search(folder):
        search = read_search(folder)
        located = relocated(parse_values(TrainConfig, search.untuned), Path(search.working_folder))
        unnamed = {name: value for name, value in located.items() if name not in flags}
        check_code_is_trusted(folder, unnamed, here.get("trust_code", ()))
        _check_unchanged(folder, search, flags, own.search_space)
        if search.failure():
            search.retry_failed_runs()
        machine = flags_with(TrainConfig, Trait.MACHINE_SPECIFIC)
        flags = located | {name: flags[name] for name in machine if name in flags}
    else:
        if folder:
            _check_is_unused(folder)
        search = _new_search(flags, own.search_space)
        search.options = {name: getattr(own, name) for name in _STORED_OPTIONS}
        flags = parse_values(TrainConfig, search.untuned)
    search.options |= {name: options[name] for name in _STORED_OPTIONS if name in options}
    search.chose_by_tests &= search.is_finished

    flags |= {"preset": "none", "trust_code": here.get("trust_code", ())}
    config = dataclasses.replace(resolve(flags).config, cluster=cluster)
    count = cluster.worker_count if cluster.ray_address else own.parallel_trials
    count = count or max(1, core_count() // config.run.thread_count)
    return Plan(folder or run_folder.new_folder(config, "search"), search, flags, config, count)


def _new_search(flags: dict[str, Any], space_file: str) -> Search:
    resolved = resolve(flags, inherited_settings(flags))
    config = resolved.config
    if not config.checkpoints.validation_episode_count:
        raise UserError("Trials are scored by their validations. Raise --validation_episode_count.")
    check_before_probing(config)
    spec = config.agent.acting_in(describe(config.environment, config.network.parameters_type))
    resolved = games.fit_validation(preflight.fit_to_spaces(resolved, spec), flags, spec)
    preflight.check_compatible(resolved.config, spec)
    for name, switch in unused_flags(resolved).items():
        log.warning(f"--{name} does nothing without --{switch}.")

    # The presets are spelled out, so that a searched flag does not move the others.
    chosen = [name for name, origin in resolved.origins.items() if not origin.endswith("defaults")]
    values = flatten_config(resolved.config)
    untuned = {name: values[name] for name in (*_ALWAYS_STORED, *chosen, *flags)}
    untuned["preset"] = "none"
    space = _space(untuned, flags, space_file, spec)
    untuned["preset"] = config.run.preset
    start = {name: values[name] for name in space}
    for name, entry in space.items() if spec.roster and not space_file else ():
        # The usual choices are those for a single agent.
        if isinstance(entry, list) and start[name] not in entry:
            space[name] = [*entry, start[name]]
    return Search(jsonable(untuned), space, jsonable(start), {}, os.getcwd(), chose_by_tests=False)


def _space(
    untuned: dict[str, Any], flags: Mapping[str, Any], path: str, spec: EnvironmentSpec
) -> SearchSpace:
    """What to search. A flag that was given keeps its value."""
    algorithm = untuned["algorithm"]
    whole = (
        read_space(user_path(path), algorithm) if path else default_space(untuned, algorithm, spec)
    )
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
            "Choose another --log_dir for a new search."
        )


def _check_is_unused(folder: Path) -> None:
    run_folder.check_writable(folder)
    if is_run(folder) or seed_folders(folder):
        raise UserError(f"{folder} holds a run. Choose another --log_dir for the search.")
    for name in (each for each in _OWN_FILES if (folder / each).exists()):
        raise UserError(f"The search would overwrite {folder / name}. Choose another --log_dir.")
