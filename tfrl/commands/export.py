"""`tfrl export`: writes a run's greedy policy to a folder, and checks what it has written."""

import json
import math
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfrl.algorithms.acting.agent import Agent
from tfrl.config.commands import ExportConfig, TestConfig
from tfrl.config.fields import Trait, build_config, flatten_config, settings_of
from tfrl.environment.opening import atari
from tfrl.environment.opening.extras import require_extra
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.exporting import check
from tfrl.exporting.formats import (
    LiteRtModel,
    ModelFormat,
    OnnxModel,
    SavedModel,
    Signature,
    can_restore_variables,
)
from tfrl.exporting.greedy_policy import shape_text
from tfrl.exporting.policy import LoadedAgent, load_agent
from tfrl.runs.checkpoints import describe_choice
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import SIGNATURE_FILE, RunFolder
from tfrl.runs.log_file import read_log
from tfrl.runs.opening import find_run
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError, last_line, one_line
from tfrl.system.files import start_folder, user_path
from tfrl.system.masking import masked
from tfrl.system.messages import log
from tfrl.training.caller import COMMAND_LINE, Caller

FORMATS: dict[str, type[ModelFormat]] = {
    "savedmodel": SavedModel,
    "onnx": OnnxModel,
    "litert": LiteRtModel,
}
_SETTINGS_CALLER_APPLIES = (
    "env_type",
    "env_kwargs",
    "env_wrappers",
    "action_repeat",
    "ensemble_repeats",
    "repeat_filler",
    "terminal_on_life_loss",
)
_SECONDS_FOR_A_STEP = 60.0
_RANDOM = "random observations"
_FOR_PRECISION = " If the run needs more than float32's precision, use --format=savedmodel."
_FOR_LAYERS = " Your layer may use an operation that it lacks."


def export_run(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> Path:
    """flags: those of `ExportConfig`, and any `env_type` that replaces the run's in the check."""
    options = build_config(ExportConfig, {k: v for k, v in flags.items() if k != "env_type"})
    folder, model = find_run(options.log_dir), FORMATS[options.format]()
    kind = "" if isinstance(model, SavedModel) else options.format
    usual = folder.export(kind, _for_folder(options.agent))
    output = user_path(options.output).absolute() if options.output else usual
    _check_is_free(output, model)
    for module in model.modules:
        require_extra(module, model.extra, f"--format={options.format}")
    chosen = folder, options.checkpoint, options.trust_code
    loaded = load_agent(*chosen, name=options.agent or None)
    log.info(f"Exporting {describe_choice(options.checkpoint, folder, loaded.global_step)}")
    agent = loaded.agent
    if model.float_type not in (None, agent.network.dtype):
        agent = load_agent(*chosen, model.float_type, loaded.agent_name).agent
    config = read_stored(folder).located().for_acting().with_environment(factory=caller.factory)
    named = settings_of(TestConfig)["env_type"].parse(flags.get("env_type"))
    episodes, source = _episodes(folder, config, named, loaded, options, interrupt)

    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(model, SavedModel):
        is_frozen = not all(map(can_restore_variables, (output, target)))
        model = SavedModel(is_frozen, row_by_row=_is_random(agent))
    # An older export stays until the new one is complete and checked.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        written = Path(scratch, "model")
        signature, difference = _write_checked(model, agent, written, loaded.spec, episodes)
        checked = {"on": source, "count": sum(map(len, episodes)), "largest_difference": difference}
        result = None if _is_random(agent) else checked
        about = _about(loaded) | {"format": options.format, "check": result}
        (written / SIGNATURE_FILE).write_text(json.dumps(about | signature, indent=2) + "\n")
        shutil.rmtree(target, ignore_errors=True)
        written.rename(target)
    _announce(model, signature, result)
    if columns := loaded.spec.config.columns:
        for side, group in zip(("observation", "action"), columns, strict=True):
            for kind, places in group.parts.items():
                name = (
                    f"{side}_{kind}"
                    if f"{side}_{kind}" in {*signature["inputs"], *signature["outputs"]}
                    else side
                )
                log.info(f"  Order  {name}: {', '.join(group.names[each] for each in places)}")
    log.info(f"  Model  {output}")
    return output


def _for_folder(name: str) -> str:
    return re.sub(r"\W", lambda sign: quote(sign[0], safe=""), name)


def _announce(model: ModelFormat, signature: Signature, checked: dict[str, Any] | None) -> None:
    for side, tensors in signature.items():
        for name, each in tensors.items():
            shape = shape_text(each["shape"])
            keys = "".join(f"[{key!r}]" for key in each.get("path", ()))
            place = f", for {name.partition('_')[0]}{keys}" if keys else ""
            log.info(f"  {side[:-1].title():7}{name}: {each['dtype']} [{shape}]{place}")
    if checked is None:
        log.warning(
            "The export runs, but its actions are NOT CHECKED: your layer is random even when "
            "acting, so it cannot agree with itself. To have them checked, make it random only "
            "where its `training` argument is true."
        )
        return
    log.info(f"  Check  {model.title} against load_policy, on {checked['count']} {checked['on']}:")
    log.info(f"         the largest difference is {checked['largest_difference']:.2g}")


def _about(loaded: LoadedAgent) -> dict[str, Any]:
    settings = masked(loaded.agent.config.settings)
    about = {"global_step": loaded.global_step} | {k: settings[k] for k in _SETTINGS_CALLER_APPLIES}
    if layout := loaded.spec.config.table_layout:
        about["table"] = layout.describe()
    if columns := loaded.spec.config.columns:
        about["columns"] = columns.describe()
    if loaded.agent_name is not None:
        about["agent"] = loaded.agent_name
    if steps := atari.describe_preprocessing(loaded.spec.config):
        about["atari_preprocessing"] = steps
    return about


def _episodes(
    folder: RunFolder,
    config: TrainConfig,
    env_type: str | None,
    loaded: LoadedAgent,
    options: ExportConfig,
    interrupt: threading.Event | None,
) -> tuple[check.Episodes, str]:
    """The episodes to check on, and what they are. An export does not need the environment.

    env_type: the environment that the user has named, which must then work.
    """
    if options.check_on == "random":
        return check.random_episodes(loaded), _RANDOM
    if config.environment.is_absent and not env_type:
        if data := read_log(folder):
            return check.logged_episodes(loaded, data), "decisions of the log"
        return check.random_episodes(loaded), _RANDOM
    environment = config.with_environment(
        env_type=env_type or config.environment.env_type,
        env_timeout=config.environment.env_timeout or _SECONDS_FOR_A_STEP,
    ).environment
    try:
        unnamed = flatten_config(config) | ({"env_type": ""} if env_type else {})
        check_code_is_trusted(folder, unnamed, options.trust_code, Trait.ENVIRONMENT_CODE)
        log.info(f"  Playing {environment.env_type} for the check. --check_on=random does not.")
        episodes = check.play_episodes(loaded, environment, Supervisor(environment, interrupt))
        return episodes, "decisions of real episodes"
    except check.OtherSpaces as error:
        raise UserError(
            f"{error} Name the run's own environment with --env_type, or "
            "give --check_on=random to export for the run's spaces without it."
        ) from None
    except FAULTS as fault:
        if env_type:
            raise
        cause = last_line(fault)
        log.warning(f"The export is checked on {_RANDOM}, without the environment. {cause}")
        return check.random_episodes(loaded), _RANDOM


def _write_checked(
    model: ModelFormat, agent: Agent, folder: Path, spec: EnvironmentSpec, episodes: check.Episodes
) -> tuple[Signature, float]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    tolerance = math.inf if _is_random(agent) else check.TOLERANCE
    try:
        signature = model.write(agent, folder)
        run = model.load(folder)
        return signature, check.largest_difference(run, signature, spec, episodes, tolerance)
    except OSError:
        raise
    except Exception as error:
        if slower := model.fallback(agent):
            written = _write_checked(slower, agent, folder, spec, episodes)
            log.warning("Your layer needs a batch of fixed size, so rows are computed one by one.")
            return written
        if isinstance(error, check.Mismatch):
            message = f"The export failed its check, so nothing was written. {error}"
            if model.float_type:
                message += _FOR_PRECISION
            raise UserError(message) from None
        hint = _FOR_LAYERS if agent.network.user_layers else ""
        raise UserError(
            f"The policy does not convert for {model.title}, so nothing was written.{hint} "
            + one_line(error)[:500]
        ) from error


def _is_random(agent: Agent) -> bool:
    """Whether a user's layer gives another output at each call."""
    return any(modes.is_unsteady for _, modes, _ in agent.network.user_layers)


def _check_is_free(output: Path, model: ModelFormat) -> None:
    present = set(os.listdir(output)) if output.is_dir() else set()
    is_ours = SIGNATURE_FILE in present and present <= {SIGNATURE_FILE, *model.files}
    if output.is_file() or (present and not is_ours):
        raise UserError(
            f"{output} holds something besides an export of this format. Choose another --output."
        )
    if output.resolve() == start_folder().resolve():
        raise UserError("An export replaces its folder, so it cannot be the current one.")
