"""A run in Weights & Biases."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.stats.loggers.tracked_run import Row, TrackedRun

_STEP = "global_step"


class WandbRun(TrackedRun):
    """W&B drops rows whose step goes back, as after a resume. So ours is a metric, and the axis."""

    name = "wandb"
    _run: Any

    def reopen(self, ids: list[str]) -> bool:
        """An id is entity/project/run. Offline, the entity may be unknown."""
        if ids:
            entity, project, run = ids[0].split("/")
            resume = "allow" if self.is_training else "must"
            self._open(entity=entity or None, project=project, id=run, resume=resume)
        return bool(ids)

    def create(self) -> str:
        os.environ.setdefault("WANDB_PROJECT", "tfrl")
        os.environ.setdefault("WANDB_NAME", self.title)
        self._open()
        return f"{self._run.entity or ''}/{self._run.project}/{self._run.id}"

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
        self._run.finish(exit_code=int(was_interrupted and self.is_training))

    def _open(self, **which: Any) -> None:
        import wandb

        os.environ.setdefault("WANDB_CONSOLE", "off")  # This process prints nothing of the run.
        self._run = wandb.init(**which)
        self._run.define_metric("*", step_metric=_STEP)


def _allowed(name: str) -> str:
    """W&B can sort and filter only by names like identifiers, and keeps a leading _ to itself."""
    plain = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return plain if plain[:1].isalpha() else f"m_{plain}"
