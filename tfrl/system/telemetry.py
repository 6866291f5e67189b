"""Stops the libraries that tfrl starts from reporting to their makers."""

import os

SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def switch_off_telemetry() -> None:
    """Must precede the libraries' imports. Child processes inherit it; a user's own value wins."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
