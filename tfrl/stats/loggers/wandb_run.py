"""A run in Weights & Biases."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.runs.migrations import migrated_wandb_notes
from tfrl.stats.loggers.tracked_run import Row, TrackedRun, distinct_name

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
        if self.is_training:
            self.note(exit_code=int(was_interrupted))
        self._run.finish(exit_code=self._exit_code() or 0)

    def _open(self, **which: Any) -> None:
        import wandb

        os.environ.setdefault("WANDB_CONSOLE", "off")  # This process prints nothing of the run.
        # Opening a run makes it a running one. So a test puts back how training ended, if it has.
        sets_state = self.is_training or self._exit_code() is not None
        self._run = wandb.init(**which, settings=wandb.Settings(x_update_finish_state=sets_state))
        self._run.define_metric("*", step_metric=_STEP)
        if self.is_training:
            self.note(exit_code=None)

    def _exit_code(self) -> int | None:
        """How training ended. None while it goes on, or if it was killed."""
        budget = self.config["max_timestep"]
        return migrated_wandb_notes(self.notes, self.folder.metrics, budget)["exit_code"]


def _allowed(name: str) -> str:
    """W&B's queries take no punctuation in a name, and it keeps a leading _ to itself."""
    plain = re.sub(r"\W", "_", name)
    return distinct_name(name, plain if plain[:1].isalpha() else f"m_{plain}")
