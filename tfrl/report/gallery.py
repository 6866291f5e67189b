"""Lists a run's recorded episodes for the report's gallery."""

import contextlib
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tfrl.runs.episode_folders import read_summary
from tfrl.runs.folder import UNDONE

PLAYER_FILE = "player.js"
THUMBNAIL_FILE, VALUE_PLOT_FILE = "thumbnail.png", "value.png"


class Gallery:
    def __init__(self, episodes: Path) -> None:
        self._root = episodes
        self._cards: dict[str, dict[str, Any]] = {}

    def cards(self) -> list[dict[str, Any]]:
        """A summary of each episode, oldest first. Folders never change, so each is read once."""
        known, self._cards = self._cards, {}
        for folder in self._root.glob("*"):
            # A folder without our episode.json is the user's.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                if not folder.is_symlink():
                    self._cards[folder.name] = known.get(folder.name) or _card(folder)
        return sorted(self._cards.values(), key=lambda card: (card["step"], card["name"]))


def _card(folder: Path) -> dict[str, Any]:
    summary, files = read_summary(folder), set(os.listdir(folder))
    return {
        "name": folder.name,
        "url": f"{folder.parent.name}/{quote(os.fsencode(folder.name))}/",
        "source": UNDONE if folder.name.startswith(UNDONE) else str(summary["source"]),
        "step": int(summary["global_step"]),
        "reward": float(summary["extrinsic_reward"]),
        "length": int(summary["step"]),
        "seed": str(summary.get("seed")),  # As text, since JavaScript would round it.
        "comparedWith": summary.get("compared_with"),
        "keptAs": list(summary.get("kept_as", ())),
        "weightsStep": summary.get("weights_step"),
        "settings": summary["settings"],
        "written": (folder / "episode.json").stat().st_mtime,
        "hasPlayer": PLAYER_FILE in files,
        "hasValuePlot": VALUE_PLOT_FILE in files,
        "hasGif": "episode.gif" in files,
        "hasThumbnail": THUMBNAIL_FILE in files,
    }
