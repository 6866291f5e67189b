"""`tfrl browse`: serves a folder until it is told to stop."""

import contextlib
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.commands import BrowseConfig
from tfrl.config.fields import build_config
from tfrl.report.server import Server
from tfrl.runs.opening import LOGS
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log

_DEFAULT_PORT = 8008


def browse(flags: Mapping[str, Any], stop: threading.Event, *paths: str) -> None:
    port = build_config(BrowseConfig, flags).port
    if len(paths) > 1:
        raise UserError("Give one folder. One that holds several runs lists them all.")
    folder = user_path(paths[0]) if paths else LOGS
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give a run's, or one that holds runs.")
    with _listen(folder, port) as server:
        log.info(f"Serving {folder} at {server.url}\nCtrl-C stops it.")
        server.timeout = 0.2
        while not stop.is_set():
            server.handle_request()


def _listen(folder: Path, port: int | None) -> Server:
    if port is None:
        with contextlib.suppress(OSError):
            return Server(folder, _DEFAULT_PORT)
    try:
        return Server(folder, port or 0)
    except OSError as error:
        raise UserError(f"--port={port}: {error.strerror}. Choose another.") from None
