"""The training logs: metrics, TensorBoard events and each environment's episodes."""

import collections
import io
import math
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.files import append_bytes, drop_last_rows, json_line
from tfrl.stats.disk import with_room

METRICS_FILE = "metrics.jsonl"
PERFORMANCE_LOGS = "performance/reward_*.log"
STATISTICS_FILE = "test_statistics.log"
VALUE_MAPS_FILE = "value_maps.jsonl"


class TrainingLogs:
    """Goes on from `global_step`. Later rows, from a run that was cut short, are removed."""

    def __init__(self, folder: Path, global_step: int, collected_step: int) -> None:
        """collected_step also counts the steps that waited to be learned from."""
        self._folder = folder
        self._metrics = folder / METRICS_FILE
        self._performance = folder / "performance"
        self._waiting: dict[tuple[int, int], list[str]] = collections.defaultdict(list)
        for name in ("performance", "events"):
            (folder / name).mkdir(exist_ok=True)
        for path in (self._metrics, folder / VALUE_MAPS_FILE):
            _drop_rows_after(path, global_step)
        for path in folder.glob(PERFORMANCE_LOGS):
            _drop_rows_after(path, collected_step)
        self._events = folder / "events" / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._write_event(Event(file_version="brain.Event:2"))
        if global_step:  # TensorBoard drops what it has from this step on.
            restart = SessionLog(status=SessionLog.START)
            self._write_event(Event(step=global_step + 1, session_log=restart))

    def add_episode(self, group: int, environment: int, row: dict[str, Any]) -> None:
        self._waiting[group, environment].append(json_line(row))

    def flush(self) -> None:
        for (group, environment), lines in list(self._waiting.items()):
            path = self._performance / f"reward_{group}_{environment}.log"
            self._append(path, "".join(lines).encode())
            del self._waiting[group, environment]

    def write_report(self, row: dict[str, Any]) -> None:
        self.flush()
        self._append(self._metrics, json_line(row).encode())
        event = Event(step=row["global_step"])
        for name, value in row.items():
            if name != "global_step":
                event.summary.value.add(tag=name, simple_value=value)
        self._write_event(event)

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._append(self._events, record.getvalue())

    def _append(self, path: Path, data: bytes) -> None:
        with_room(self._folder, lambda: append_bytes(path, data))


def _drop_rows_after(path: Path, global_step: int) -> None:
    drop_last_rows(path, lambda row: row.get("global_step", math.inf) <= global_step)
