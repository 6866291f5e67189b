"""The names of the logs in a run's folder, and of what a resumed run sets aside."""

import itertools
import time
from pathlib import Path

BASELINES_FILE = "baselines.json"
DEMONSTRATIONS_FILE = "demonstrations.npz"
INPUT_RANGES_FILE = "input_ranges.npz"
METRICS_FILE = "metrics.jsonl"
PERFORMANCE_LOGS = "performance/reward_*.log"
STATISTICS_FILE = "test_statistics.log"
VALIDATIONS_FILE = "validations.jsonl"
VALUE_MAPS_FILE = "value_maps.jsonl"
UNDONE = "undone"


def undone_path(path: Path) -> Path:
    """A free name for a file or folder from training that a resume has undone."""
    times = itertools.count(int(time.time()))
    paths = (path.with_name(f"{UNDONE}_{each}_{path.name}") for each in times)
    return next(each for each in paths if not each.exists())
