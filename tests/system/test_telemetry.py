"""Importing tfrl switches off other libraries' telemetry."""

import json
import os
import subprocess
import sys

import pytest

from tfrl.system.telemetry import SWITCHES


@pytest.mark.quick
def test_telemetry_is_off_unless_the_user_has_set_it():
    variables = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    script = "import json, os, tfrl; print(json.dumps(dict(os.environ)))"
    own = {"WANDB_ERROR_REPORTING": "true"}
    output = subprocess.check_output([sys.executable, "-c", script], env=variables | own)
    off = {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    assert (off | own | {"RAY_USAGE_STATS_ENABLED": "0"}).items() <= json.loads(output).items()
