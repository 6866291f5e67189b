"""Names the folders under episodes/, and keeps them within the disk budget."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrl.storage.layout import undone_path

EPISODES_FOLDER = "episodes"


def mark_undone(run_folder: Path, global_step: int, collected_step: int) -> None:
    """Marks as undone the episodes recorded after the checkpoint that a run resumes from.

    collected_step: the global step, plus the steps collected but not yet learned from.
    """
    for folder in (run_folder / EPISODES_FOLDER).glob("*"):
        named = re.match(r"(train|validation|test|baseline)_step(\d+)_reward", folder.name)
        if named and int(named[2]) > (collected_step if named[1] == "train" else global_step):
            with contextlib.suppress(OSError):
                folder.rename(undone_path(folder))


class EpisodeFolders:
    """A run's episodes/ folder, with one subfolder for each recorded episode."""

    def __init__(self, run_folder: Path, budget_bytes: float) -> None:
        self._root = run_folder / EPISODES_FOLDER
        self._budget = budget_bytes
        self._known: dict[Path, tuple[float, int, int]] = {}
        """Each episode folder's reward, global step and size in bytes."""

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a scratch folder, and renames it to `name` once it is completely written."""
        scratch = self._root.parent / f".episode-{os.getpid()}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
            self._root.mkdir(exist_ok=True)
            scratch.rename(self._root / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def unused_name(self, summary: dict[str, Any]) -> str:
        which = "episode" if "episode" in summary else "environment"
        reward = summary["extrinsic_reward"]
        shown = f"{reward:.2f}" if abs(reward) < 1e9 else f"{reward:.2e}"
        source, step = summary["source"], summary["global_step"]
        first = f"{source}_step{step:09d}_reward{shown}_{which}{summary[which]}"
        name, copy = first, 1
        while (self._root / name).exists():
            copy += 1
            name = f"{first}_{copy}"
        return name

    def trim(self) -> int:
        """Deletes low-reward episodes down to the budget, but never the best. Returns how many."""
        self._scan()
        excess = sum(size for *_, size in self._known.values()) - self._budget
        removed = 0
        for path in self._worst_first()[:-1]:
            if excess <= 0:
                break
            excess -= self._known.pop(path)[2]
            shutil.rmtree(path, ignore_errors=True)
            removed += 1
        return removed

    def halve(self) -> int:
        """Deletes the lower-reward half of the episodes. Returns how many were deleted."""
        self._scan()
        worse = self._worst_first()[: len(self._known) // 2]
        for path in worse:
            shutil.rmtree(path, ignore_errors=True)
        return sum(not path.exists() for path in worse)

    def _worst_first(self) -> list[Path]:
        return sorted(self._known, key=self._known.__getitem__)

    def _scan(self) -> None:
        present = set(self._root.glob("*"))
        self._known = {path: known for path, known in self._known.items() if path in present}
        for path in present - self._known.keys():
            # A folder without our episode.json is the user's, and stays.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                summary = json.loads((path / "episode.json").read_bytes())["summary"]
                size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
                self._known[path] = summary["extrinsic_reward"], summary["global_step"], size
