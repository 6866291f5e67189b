"""A run in Weights & Biases."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from tfrl.stats.loggers.tracked_run import Row, TrackedRun

_STEP = "global_step"


class WandbRun(TrackedRun):
    """W&B drops rows whose step goes back, as after a resume. So ours is a metric, and the axis."""

    name = "wandb"
    _run: Any

    def reopen(self, ids: list[str]) -> bool:
        if ids:
            self._open(ids[0])
        return bool(ids)

    def create(self) -> str:
        self._open(os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
        return self._run.id

    def put_config(self) -> None:
        self._run.config.update(self.config, allow_val_change=True)

    def put_rows(self, rows: list[Row]) -> None:
        for row in rows:
            self._run.log(
                {_allowed(k): v for k, v in row.metrics.items()} | {_STEP: row.global_step}
            )

    def put_file(self, path: Path, kind: str, global_step: int) -> None:
        import wandb

        if path.suffix == ".log":
            self._run.save(path, base_path=path.parent, policy="now", glob=False)
            return
        is_gif = path.suffix == ".gif"
        media = (
            wandb.Video(str(path), path.stem, format="gif") if is_gif else wandb.Image(str(path))
        )
        self._run.log({kind: media, _STEP: global_step})

    def finish(self, was_interrupted: bool) -> None:
        self._run.finish(exit_code=int(was_interrupted))

    def _open(self, run_id: str) -> None:
        import wandb

        defaults = {"WANDB_PROJECT": "tfrl", "WANDB_NAME": self.title, "WANDB_CONSOLE": "off"}
        for variable, value in defaults.items():
            os.environ.setdefault(variable, value)
        self._run = wandb.init(id=run_id, resume="allow")
        self._run.define_metric("*", step_metric=_STEP)


def _allowed(name: str) -> str:
    """W&B can sort and filter only by names like identifiers, and keeps a leading _ to itself."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return plain if plain[:1].isalpha() else f"m_{plain}"
