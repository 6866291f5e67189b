"""`tfrl export`: writes a run's greedy policy to a folder, and checks what it has written."""

import dataclasses
import json
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfrl.agents.agent import Agent
from tfrl.config.commands import ExportConfig, ModelConfig
from tfrl.config.fields import Trait, build_config, flatten_config
from tfrl.environment import atari
from tfrl.environment.extras import require_extra
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.exporting import check
from tfrl.exporting.litert_model import LiteRtModel
from tfrl.exporting.model_format import ModelFormat, Signature
from tfrl.exporting.onnx_model import OnnxModel
from tfrl.exporting.policy import LoadedAgent, load_agent
from tfrl.exporting.saved_model import SavedModel, can_restore_variables
from tfrl.run_config.named_code import check_code_is_trusted
from tfrl.storage import run_folder
from tfrl.storage.checkpoints import describe_choice
from tfrl.storage.config_file import read_stored
from tfrl.system.errors import UserError, last_line, one_line
from tfrl.system.files import user_path
from tfrl.system.messages import log

SIGNATURE_FILE = "signature.json"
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


def export_run(flags: Mapping[str, Any], interrupt: threading.Event | None = None) -> Path:
    options = build_config(ExportConfig, flags).model
    folder, model = run_folder.find_run(options.log_dir), FORMATS[options.format]()
    kind = "" if isinstance(model, SavedModel) else options.format
    usual = folder / "_".join(filter(None, ["export", kind, quote(options.agent, safe="")]))
    output = user_path(options.output) if options.output else usual
    _check_is_free(output, model)
    for module in model.modules:
        require_extra(module, model.extra, f"--format={options.format}")
    chosen = folder, options.checkpoint, options.trust_code
    loaded = load_agent(*chosen, name=options.agent or None)
    log.info(f"Exporting {describe_choice(options.checkpoint, folder, loaded.global_step)}")
    agent = loaded.agent
    if model.float_type not in (None, agent.network.dtype):
        agent = load_agent(*chosen, model.float_type, loaded.agent_name).agent
    episodes, source = _episodes(folder, loaded, options, interrupt)

    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(model, SavedModel):
        is_frozen = not all(map(can_restore_variables, (output.absolute(), target)))
        model = SavedModel(is_frozen, row_by_row=_is_random(agent))
    if _is_random(agent):
        log.warning("Your layer is random even when acting, so differences do not fail the check.")
    # An older export stays until the new one is complete and checked.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        written = Path(scratch, "model")
        signature, difference = _write_checked(model, agent, written, loaded.spec, episodes)
        about = _about(loaded) | {"format": options.format}
        (written / SIGNATURE_FILE).write_text(json.dumps(about | signature, indent=2) + "\n")
        shutil.rmtree(target, ignore_errors=True)
        written.rename(target)
    for side, tensors in signature.items():
        for name, each in tensors.items():
            shape = ", ".join(str(size if size is not None else "batch") for size in each["shape"])
            log.info(f"  {side[:-1].title():7}{name}: {each['dtype']} [{shape}]")
    count = sum(map(len, episodes))
    log.info(f"  Check  {model.title} against load_policy, on {count} {source}:")
    log.info(f"         the largest difference is {difference:.2g}")
    log.info(f"  Model  {output}")
    return output


def _about(loaded: LoadedAgent) -> dict[str, Any]:
    settings = loaded.agent.config.settings
    about = {"global_step": loaded.global_step} | {k: settings[k] for k in _SETTINGS_CALLER_APPLIES}
    if loaded.agent_name is not None:
        about["agent"] = loaded.agent_name
    steps = atari.describe_preprocessing(loaded.spec.config)
    return about | ({"atari_preprocessing": steps} if steps else {})


def _episodes(
    folder: Path, loaded: LoadedAgent, options: ModelConfig, interrupt: threading.Event | None
) -> tuple[check.Episodes, str]:
    """The episodes to check on, and what they are. An export does not need the environment."""
    config = read_stored(folder).located().for_acting()
    environment = config.evaluated_environment
    timeout = environment.env_timeout or _SECONDS_FOR_A_STEP
    supervisor = Supervisor(dataclasses.replace(environment, env_timeout=timeout), interrupt)
    if options.check_on == "episodes":
        try:
            settings = flatten_config(config)
            check_code_is_trusted(folder, settings, options.trust_code, Trait.ENVIRONMENT_CODE)
            log.info(f"  Playing {environment.env_type} for the check. --check_on=random does not.")
            episodes = check.play_episodes(loaded, environment, supervisor)
            return episodes, "decisions of real episodes"
        except FAULTS as fault:
            log.warning(f"The export is checked without the environment. {last_line(fault)}")
    return check.random_episodes(loaded), "random observations"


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
            hint = " If the run needs more than float32's precision, use --format=savedmodel."
            raise UserError(
                f"The export failed its check, so nothing was written. {error}"
                + hint * bool(model.float_type)
            ) from None
        hint = " Your layer may use an operation that it lacks." * bool(agent.network.user_layers)
        raise UserError(
            f"The policy does not convert for {model.title}, so nothing was written.{hint} "
            + one_line(error)[:500]
        ) from error


def _is_random(agent: Agent) -> bool:
    """Whether a user's layer gives another output at each call."""
    return any(modes.is_unsteady for _, modes in agent.network.user_layers)


def _check_is_free(output: Path, model: ModelFormat) -> None:
    present = set(os.listdir(output)) if output.is_dir() else set()
    is_ours = SIGNATURE_FILE in present and present <= {SIGNATURE_FILE, *model.files}
    if output.is_file() or (present and not is_ours):
        raise UserError(
            f"{output} holds something besides an export of this format. Choose another --output."
        )
    if output.resolve() == Path.cwd():
        raise UserError("An export replaces its folder, so it cannot be the current one.")
