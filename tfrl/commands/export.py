"""`tfrl export`: writes a run's greedy policy to a folder, as a SavedModel."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.commands import ExportConfig
from tfrl.config.fields import build_config
from tfrl.exporting.policy import load_agent
from tfrl.exporting.saved_model import can_restore_variables, save_model
from tfrl.storage import run_folder
from tfrl.storage.checkpoints import describe_choice
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log

SIGNATURE_FILE = "signature.json"
_SETTINGS_CALLER_APPLIES = (
    "env_type",
    "env_kwargs",
    "env_wrappers",
    "action_repeat",
    "ensemble_repeats",
    "repeat_filler",
    "terminal_on_life_loss",
)
_MODEL_FILES = {SIGNATURE_FILE, "saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export_run(flags: Mapping[str, Any]) -> Path:
    options = build_config(ExportConfig, flags).model
    folder = run_folder.find_run(options.log_dir)
    output = user_path(options.output) if options.output else folder / "export"
    _check_is_free(output)
    loaded = load_agent(folder, options.checkpoint, options.trust_code)
    log.info(f"Exporting {describe_choice(options.checkpoint, folder, loaded.global_step)}")

    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    frozen = not all(map(can_restore_variables, (output.absolute(), target)))
    # An older export stays until the new one is complete.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        model = Path(scratch, "model")
        signature = save_model(loaded.agent, model, frozen)
        about = {"global_step": loaded.global_step} | {
            name: loaded.agent.config.settings[name] for name in _SETTINGS_CALLER_APPLIES
        }
        (model / SIGNATURE_FILE).write_text(json.dumps(about | signature, indent=2) + "\n")
        shutil.rmtree(target, ignore_errors=True)
        model.rename(target)
    for side, tensors in signature.items():
        for name, each in tensors.items():
            shape = ", ".join(str(size if size is not None else "batch") for size in each["shape"])
            log.info(f"  {side[:-1].title():7}{name}: {each['dtype']} [{shape}]")
    log.info(f"  Model  {output}")
    return output


def _check_is_free(output: Path) -> None:
    present = set(os.listdir(output)) if output.is_dir() else set()
    is_ours = SIGNATURE_FILE in present and present <= _MODEL_FILES
    if output.is_file() or (present and not is_ours):
        raise UserError(f"{output} holds something besides an export. Choose another --output.")
    if output.resolve() == Path.cwd():
        raise UserError("An export replaces its folder, so it cannot be the current one.")
