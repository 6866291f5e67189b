"""`--start_over`: moves what tfrl has written in a folder aside, so that a new run can begin."""

import datetime
import itertools
import re
import shutil
from pathlib import Path

from tfrl.environment.table_layout import LAYOUT_FILE
from tfrl.runs import layout
from tfrl.runs.config_file import CONFIG_FILE, is_run, seed_folders
from tfrl.runs.search_file import BEST_FILE, PRIVATE_FOLDER, SEARCH_FILE, is_search
from tfrl.runs.shown_settings import SALT_FILE
from tfrl.runs.spaces_file import SPACES_FILE
from tfrl.system.messages import log

_FILES_OF_A_RUN = (
    CONFIG_FILE,
    SPACES_FILE,
    LAYOUT_FILE,
    SALT_FILE,
    layout.BASELINES_FILE,
    layout.DEMONSTRATIONS_FILE,
    layout.INPUT_RANGES_FILE,
    layout.METRICS_FILE,
    layout.STATISTICS_FILE,
    layout.VALIDATIONS_FILE,
    layout.VALUE_MAPS_FILE,
    *("checkpoints", "episodes", "events", "performance", "index.html", "learning_curve.png"),
)
_MORE_OF_A_RUN = re.compile(
    rf"test_results_.*\.log|{layout.UNDONE}_\d+_.*|\.digest_.*|(mlflow|wandb)_run\.json"
)
_FILES_OF_A_SEARCH = (SEARCH_FILE, BEST_FILE, PRIVATE_FOLDER, "trials", "reruns", "index.html")


def move_aside(folder: Path) -> None:
    """Moves a run, its seeds or a search to a new folder beside this one. The user's own files
    stay. Call it with the folder locked.
    """
    if not (entries := _own_entries(folder)):
        return
    stem = f"{folder.resolve()}_old_{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = (Path(stem + f"_{count}" * (count > 1)) for count in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    aside.mkdir()
    # These go last, so that after a kill the folder is still known as what it was.
    for path in sorted(entries, key=lambda path: path.name in (CONFIG_FILE, SEARCH_FILE)):
        shutil.move(path, aside)
    log.info(f"What was in {folder} is now in {aside}")


def _own_entries(folder: Path) -> list[Path]:
    if is_run(folder):
        return [
            path
            for path in folder.iterdir()
            if path.name in _FILES_OF_A_RUN
            or _MORE_OF_A_RUN.fullmatch(path.name)
            or (path.name.startswith("export") and (path / "signature.json").exists())
        ]
    if is_search(folder):
        return [path for path in folder.iterdir() if path.name in _FILES_OF_A_SEARCH]
    seeds = seed_folders(folder)
    return seeds and [*seeds, *folder.glob("index.html")]
