"""Names the folders under episodes/, and keeps them within the disk budget."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.runs.migrations import migrated_results

_OPENING = '{"summary": '


def read_summary(folder: Path) -> dict[str, Any]:
    """Reads the summary at the start of episode.json, without the megabytes of steps after it."""
    with (folder / "episode.json").open(encoding="utf-8") as file:
        start = file.read(8192)
        if start.startswith(_OPENING):
            with contextlib.suppress(ValueError):
                return migrated_results(json.JSONDecoder().raw_decode(start, len(_OPENING))[0])
        return migrated_results(json.loads(start + file.read())["summary"])


class _Known(NamedTuple):
    reward: float
    global_step: int
    size: int
    picked_at: float
    """When it was written, if it is a replay, or an evaluation's best, median or worst. Else 0."""


class EpisodeFolders:
    """A run's episodes/ folder, with one subfolder for each recorded episode."""

    def __init__(self, root: Path, budget_bytes: float) -> None:
        self._root = root
        self._budget = budget_bytes
        self._known: dict[Path, _Known] = {}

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
        """Deletes episodes down to the budget, but never the best. Returns how many."""
        self._scan()
        excess = sum(each.size for each in self._known.values()) - self._budget
        removed = 0
        for path in self._in_order_of_deletion()[:-1]:
            if excess <= 0:
                break
            excess -= self._known.pop(path).size
            shutil.rmtree(path, ignore_errors=True)
            removed += 1
        return removed

    def halve(self) -> int:
        """Deletes half of the episodes. Returns how many were deleted."""
        self._scan()
        worse = self._in_order_of_deletion()[: len(self._known) // 2]
        for path in worse:
            shutil.rmtree(path, ignore_errors=True)
        return sum(not path.exists() for path in worse)

    def _in_order_of_deletion(self) -> list[Path]:
        """Low returns first. But the latest evaluation's ranked ones go just before the best."""
        known = self._known
        picked = [each for each in known.values() if each.picked_at]
        last_step = max(picked, key=lambda each: each.picked_at).global_step if picked else None
        newest = {k for k, v in known.items() if v.picked_at and v.global_step == last_step}
        by_return = sorted(known, key=known.__getitem__)
        return sorted(by_return[:-1], key=newest.__contains__) + by_return[-1:]

    def _scan(self) -> None:
        present = set(self._root.glob("*"))
        self._known = {path: known for path, known in self._known.items() if path in present}
        for path in present - self._known.keys():
            # A folder without our episode.json is the user's, and stays.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                summary = read_summary(path)
                size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
                reward, step = summary["extrinsic_reward"], summary["global_step"]
                is_picked = bool(summary.get("kept_as")) or summary.get("source") == "replay"
                picked_at = path.stat().st_mtime if is_picked else 0
                self._known[path] = _Known(reward, step, size, picked_at)
