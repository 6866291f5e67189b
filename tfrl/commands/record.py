"""`tfrl record`: plays a run's policy or a rule, and writes the episodes as a Minari dataset."""

import dataclasses
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.commands import RecordConfig
from tfrl.config.fields import (
    Trait,
    build_config,
    check_not_masked,
    flatten_config,
    parse_values,
    settings_of,
)
from tfrl.environment.opening.extras import import_extra
from tfrl.environment.probe import describe
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import RuleEntry
from tfrl.exporting.opponent import pinned_opponents
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder, check_writable
from tfrl.runs.opening import find_run
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import check_spaces_of_run
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log
from tfrl.training.demonstrations.minari_dataset import folder_of_id
from tfrl.training.demonstrations.minari_writer import DatasetWriter, check_is_storable
from tfrl.training.demonstrations.source import demonstration_plan


def record(flags: Mapping[str, Any], interrupt: threading.Event) -> None:
    import_extra("minari", "minari", "tfrl record")
    own = {name: value for name, value in flags.items() if name in settings_of(RecordConfig)}
    options = build_config(RecordConfig, own)
    entry, config = _source(options, {k: v for k, v in flags.items() if k not in own})
    folder, dataset_id = _destination(options)
    supervisor = Supervisor(config.environment, interrupt)
    with supervisor.watch(), pinned_opponents():
        float_type = config.network.parameters_type
        spec = step_by_step(describe(config.environment, float_type, check=check_is_storable))
        spec = dataclasses.replace(
            with_opponents(spec, (), ""), keeps_final_mask=spec.mask_size > 0
        )
        if not options.rule:
            remedy = "Record the run in its own environment, or give a --rule for this one."
            check_spaces_of_run(RunFolder(Path(entry)), config.for_acting(), spec, remedy)
        flag = "rule" if options.rule else "log_dir"
        named = RuleEntry(entry, flag, options.greedy, options.trust_code, options.checkpoint)
        rule = named.open_team(spec)
        plan, returns = demonstration_plan(spec, options.seed), []
        log.info(
            f"Recording {options.episode_count} episodes of {entry}, on {spec.config.env_type}"
        )
        about = {"algorithm_name": entry, "description": f"Played in {spec.config.env_type}."}
        with RulePlayer(spec, supervisor, keeps_raw=True) as player:
            try:
                with DatasetWriter(folder, dataset_id, player, about) as writer:
                    for number in range(options.episode_count):
                        steps = list(player.play(rule, plan, number, options.episode_step_cap))
                        for played in player.by_agent(steps):
                            writer.add(played)
                        returns.append(sum(x.decision.step.result["raw_reward"][0] for x in steps))
            finally:
                if returns:
                    log.info(
                        f"Wrote {len(returns)} episodes, with a mean return of "
                        f"{np.mean(returns):.5g}, to {folder}"
                    )
    log.info(f"  Use it with --demonstrations={options.dataset_id or folder}")


def _source(options: RecordConfig, flags: dict[str, Any]) -> tuple[str, TrainConfig]:
    """What is to play, and the config that holds its environment."""
    if options.rule and not options.log_dir:
        if "env_type" not in flags:
            raise UserError("A rule needs an environment. Give --env_type, or a run's --log_dir.")
        return options.rule, resolve(flags).config
    folder = find_run(options.log_dir)
    stored = read_stored(folder).located()
    given = parse_values(TrainConfig, flags)
    check_not_masked(given)
    unnamed = {name: value for name, value in flatten_config(stored).items() if name not in given}
    check_code_is_trusted(folder, unnamed, options.trust_code, Trait.ENVIRONMENT_CODE)
    real = stored.evaluated_environment
    given["env_kwargs"] = real.env_kwargs | given.get("env_kwargs", {})
    environment = dataclasses.replace(real, **given)
    return options.rule or str(folder), dataclasses.replace(stored, environment=environment)


def _destination(options: RecordConfig) -> tuple[Path, str]:
    if bool(options.output) == bool(options.dataset_id):
        raise UserError("Give either --output=FOLDER or --dataset_id, such as shop/my-rule-v0.")
    folder = user_path(options.output) if options.output else folder_of_id(options.dataset_id)
    check_writable(folder.absolute().parent, "--output")
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{folder} exists, and is left as it is. Choose another name.")
    name = re.sub(r"[^-\w]+", "_", folder.resolve().name)
    if not re.search(r".-v\d+$", name):
        name += "-v0"
    return folder.resolve(), options.dataset_id or name
