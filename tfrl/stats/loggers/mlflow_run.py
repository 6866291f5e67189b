"""A run in MLflow."""

import os
import re
from pathlib import Path
from typing import Any

from tfrl.config.fields import format_value
from tfrl.stats.loggers.tracked_run import Row, TrackedRun, distinct_name

_LONGEST_VALUE = 6000
"""MLflow's limit. Its client splits batches into the sizes that a server takes."""


class MlflowRun(TrackedRun):
    name = "mlflow"
    _client: Any
    _id: str

    def reopen(self, ids: list[str]) -> bool:
        # By default it would try for minutes before anyone hears of a dead server.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        import mlflow

        self._client = mlflow.MlflowClient()
        for each in ids:
            try:
                run = self._client.get_run(each)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                continue
            if run.info.lifecycle_stage == "active":
                self._id = each
                if self.is_training:
                    self._client.update_run(each, "RUNNING")
                return True
        return False

    def create(self) -> str:
        import mlflow

        # Unlike the client, this follows MLFLOW_EXPERIMENT_NAME, MLFLOW_RUN_ID and their like.
        name = None if "MLFLOW_RUN_ID" in os.environ else self.title
        self._id = mlflow.start_run(run_name=name).info.run_id
        mlflow.end_run("RUNNING")  # Or its exit handler would call an interrupted run finished.
        return self._id

    def put_config(self) -> None:
        """A parameter can never change, so what a resume has changed becomes a tag."""
        from mlflow.entities import Param, RunTag

        known = self._client.get_run(self._id).data
        values = {k: format_value(v)[:_LONGEST_VALUE] for k, v in self.config.items()}
        new = [Param(k, v) for k, v in values.items() if k not in known.params]
        changed = [
            RunTag(f"resumed_with.{name}", value)
            for name, value in values.items()
            if known.tags.get(f"resumed_with.{name}", known.params.get(name, value)) != value
        ]
        self._client.log_batch(self._id, params=new, tags=changed, synchronous=True)

    def put_rows(self, rows: list[Row]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(_allowed(name), value, int(1000 * row.time), row.global_step)
            for row in rows
            for name, value in row.metrics.items()
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def put_file(self, path: Path, kind: str, global_step: int) -> None:
        self._client.log_artifact(self._id, str(path), kind)

    def finish(self, was_interrupted: bool) -> None:
        if self.is_training:
            self._client.set_terminated(self._id, "KILLED" if was_interrupted else "FINISHED")


def _allowed(name: str) -> str:
    """MLflow refuses most punctuation, and names that could be read as another path."""
    return distinct_name(name, re.sub(r"[^\w\-. ]|^\.|^$", "_", name))
