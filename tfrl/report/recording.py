"""Keeps a run's pictures and report up to date while a command trains or tests."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.networks.network import Network
from tfrl.report.run_page import Report
from tfrl.runs.folder import RunFolder
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.system.errors import one_line
from tfrl.system.messages import log


@contextlib.contextmanager
def open_recorder(
    folder: RunFolder,
    config: RecordingConfig,
    make_network: Callable[[EnvironmentSpec], Network],
    spec: EnvironmentSpec,
    supervisor: Supervisor,
) -> Iterator[EpisodeRecorder]:
    """Yields an episode recorder. A clean exit waits for pictures; any exit updates the report."""
    recorder = EpisodeRecorder(folder, config, spec, supervisor, _make_renderer, make_network)
    try:
        yield recorder
    except BaseException:
        recorder.close(finish=False)
        raise
    else:
        recorder.close()
    finally:
        write_report(folder)


def write_report(folder: RunFolder) -> None:
    try:
        if folder.is_run():
            Report(folder).write()
    except Exception as error:  # It must not hide the result, or the error, that led here.
        log.warning(f"The report could not be written. {one_line(error)}")


def _make_renderer(folder: RunFolder, config: RecordingConfig) -> Any:
    """Runs in the drawing process, which alone imports matplotlib."""
    from tfrl.report.render_process import RenderProcess

    return RenderProcess(folder, config)
