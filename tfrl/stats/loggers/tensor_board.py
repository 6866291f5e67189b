"""Writes the statistics as TensorBoard's event files."""

import io
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.runs.folder import RunFolder
from tfrl.stats.loggers.base import Logger


class TensorBoardLogger(Logger):
    def __init__(self, first_step: int = 0) -> None:
        self._first_step = first_step

    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._folder = RunFolder(folder)
        self._path = self._folder.events / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._path.parent.mkdir(exist_ok=True)
        self._write(Event(file_version="brain.Event:2"))
        # TensorBoard ignores a run's first START. At a later one, it drops all from that step on.
        # The second is for runs whose earlier files have none.
        start = SessionLog(status=SessionLog.START)
        for _ in range(2):
            self._write(Event(step=self._first_step and self._first_step + 1, session_log=start))

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        event = Event(step=global_step)
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._folder.append(self._path, record.getvalue())
