"""Makes the recorder's `RenderProcess` without importing it, and matplotlib, in the parent."""

from typing import Any

from tfrl.config.outputs import RecordingConfig
from tfrl.runs.folder import RunFolder


def make_renderer(folder: RunFolder, config: RecordingConfig) -> Any:
    from tfrl.report.render_process import RenderProcess

    return RenderProcess(folder, config)
