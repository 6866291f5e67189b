"""Serves one folder's runs to this machine: their pages, and the files that those link to."""

import contextlib
import functools
import hashlib
import os
import shutil
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from tfrl.algorithms.registry import AlgorithmChoice
from tfrl.report.comparison import Comparison
from tfrl.report.comparison_files import comparison_page
from tfrl.report.gallery import PLAYER_FILE, THUMBNAIL_FILE, VALUE_PLOT_FILE
from tfrl.report.pages import COMPARISON_PAGE, comparison_rendered_again, printable, render
from tfrl.report.run_page import Report, final_test, tests_of
from tfrl.report.search_page import search_page
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import INDEX, RunFolder, find_runs
from tfrl.runs.search_file import SEARCH_FILE, is_search, read_search
from tfrl.system.errors import UserError
from tfrl.system.files import last_json_line

HOST = "127.0.0.1"
_MAX_OPEN_REPORTS = 16
_TEXT = "text/plain; charset=utf-8"
_EPISODE_FILES = {
    PLAYER_FILE: "text/javascript",
    THUMBNAIL_FILE: "image/png",
    VALUE_PLOT_FILE: "image/png",
    "episode.gif": "image/gif",
    "episode.log": _TEXT,
}
"""What a report links to in an episode's folder, with its type."""


class Site:
    """Maps URL paths to the files and generated pages under a root folder."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._report = functools.lru_cache(_MAX_OPEN_REPORTS)(Report)
        self._lock = threading.Lock()

    def locate(self, url_path: str) -> Path | None:
        """The path for a URL. None if it is hidden, or outside the root once links are followed."""
        parts = [part for part in os.fsdecode(unquote_to_bytes(url_path)).split("/") if part]
        if any(part.startswith(".") or "\0" in part for part in parts):
            return None
        path = self.root.joinpath(*parts)
        return path if self._is_inside(path) else None

    def page(self, folder: Path) -> str:
        """A run's report, a search's page, a comparison of seeds, or else a list of runs."""
        if RunFolder(folder).is_run():
            self._check(folder)
            with self._lock:
                return self._report(RunFolder(folder)).page(is_served=True)
        if is_search(folder):
            return search_page(read_search(self._check(folder)), folder)
        runs = [each for each in find_runs(folder, is_search) if self._is_inside(each)]
        if runs and set(runs) == _seeds_in(folder):
            with contextlib.suppress(UserError):  # The list of runs below shows the error.
                checked = [RunFolder(self._check(each)) for each in runs]
                return comparison_page(Comparison(checked), folder)
        seeds = {each for parent in {run.parent for run in runs} for each in _seeds_in(parent)}
        rows = [self._row(each, folder, each in seeds) for each in runs]
        # Where `tfrl compare` writes: beside the runs, or beside the folders that hold them.
        places = {folder, *(each.parent for each in runs if each != folder)}
        pages = {page for each in places for page in each.glob(f"*/{COMPARISON_PAGE}")}
        pages |= set(folder.glob(COMPARISON_PAGE))
        rows += [_comparison_row(each, folder) for each in sorted(pages) if self._is_inside(each)]
        return render("runs", folder.name, {"name": folder.name, "runs": rows})

    def _is_inside(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        beneath = real.parts[len(self.root.parts) :]
        return real.is_relative_to(self.root) and not any(each[0] == "." for each in beneath)

    def _check(self, run: Path) -> Path:
        """Raises if a file that the run's page reads is a link that leaves the root."""
        own = RunFolder(run)
        inner = filter(Path.is_symlink, (*run.iterdir(), *own.performance.glob("*")))
        for path in (run, *inner):
            is_read = path == run or path.suffix in (".json", ".jsonl", ".log", ".npz")
            if (is_read or path in (own.episodes, own.performance)) and not self._is_inside(path):
                raise UserError(f"{path.name} is a link that leaves the served folder.")
        return run

    def _row(self, run: Path, home: Path, is_seed: bool) -> dict[str, Any]:
        name = run.relative_to(home).as_posix()
        row: dict[str, Any] = {"name": name, "url": quote(os.fsencode(name)) + "/"}
        try:
            if is_search(run):
                return row | _search_row(self._check(run))
            folder = RunFolder(self._check(run))
            config = read_stored(folder).config
        except UserError as error:
            return row | {"problem": str(error), "changed": 0}
        metrics, test = folder.metrics, final_test(tests_of(folder), config)
        last = last_json_line(metrics)
        if is_seed:
            row["seedsUrl"] = quote(os.fsencode(run.parent.relative_to(home).as_posix())) + "/"
        return row | {
            "environment": config.task_name,
            "algorithm": config.choice.name,
            "budget": config.run.max_timestep,
            "step": last.get("global_step", 0),
            "reward": last.get("extrinsic_reward"),
            "rating": last.get("validation_rating"),
            "test": test and test["extrinsic_reward"],
            "changed": (metrics if last else folder.config).stat().st_mtime,
        }


def _seeds_in(folder: Path) -> set[Path]:
    return {each.path for each in RunFolder(folder).seeds()}


def _linked_type(path: Path) -> str | None:
    """The type of a file that a report links to, and None for any other. path: holds no link."""
    if (folder := RunFolder(path.parent)).is_run():
        is_listed = any(test.get("file") == path.name for test in tests_of(folder))
        return _TEXT if is_listed and path.match("test_results*.log") else None
    episodes = path.parent.parent
    folder = RunFolder(episodes.parent)
    is_episode = episodes == folder.episodes and path.with_name("episode.json").is_file()
    return _EPISODE_FILES.get(path.name) if is_episode and folder.is_run() else None


def _comparison_row(page: Path, home: Path) -> dict[str, Any]:
    name = page.relative_to(home).as_posix()
    row = {"name": name, "url": quote(os.fsencode(name)), "changed": page.stat().st_mtime}
    return row | {"environment": "", "algorithm": "", "progress": "a comparison"}


def _search_row(folder: Path) -> dict[str, Any]:
    search = read_search(folder)
    winner, ended = search.winner(), sum(each.state != "running" for each in search.trials)
    return {
        "environment": search.untuned["env_type"],
        "algorithm": AlgorithmChoice(search.untuned["algorithm"]).name,
        "progress": f"{ended} of {max(search.options['trial_count'], ended)} trials",
        "test": winner and winner.mean,
        "changed": (folder / SEARCH_FILE).stat().st_mtime,
    }


class Server(socketserver.ThreadingTCPServer):
    """The HTTP server, on the loopback address. Unlike `HTTPServer`, it makes no DNS lookup."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, root: Path, port: int) -> None:
        self.site = Site(root)
        super().__init__((HOST, port), _Handler)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_address[1]}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        try:
            self._answer()
        except ConnectionError:
            pass  # The browser closed the connection.
        except UserError as error:
            self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        except OSError:
            self._refuse(HTTPStatus.NOT_FOUND, "That cannot be read.")

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Logs nothing, since the pages' polling would fill the console."""

    def _answer(self) -> None:
        # Against DNS rebinding: a foreign site can point its own name at this machine.
        if self.headers.get("Host", HOST).partition(":")[0].lower() not in (HOST, "localhost"):
            return self._refuse(HTTPStatus.FORBIDDEN, f"Open this page as {self.server.url}")
        site, url_path = self.server.site, self.path.partition("?")[0]
        path = site.locate(url_path)
        if path and path.name == INDEX and path.parent.is_dir():
            return self._send_page(site.page(path.parent))
        if path and path.is_dir() and url_path.endswith("/"):
            return self._send_page(site.page(path))
        if path and path.is_dir():
            moved = {"Location": f"./{quote(os.fsencode(path.name))}/"}
            return self._start(HTTPStatus.FOUND, "text/plain", 0, moved)
        if path and path.name == COMPARISON_PAGE and (page := comparison_rendered_again(path)):
            return self._send_page(page)
        if path and (kind := _linked_type(Path(os.path.realpath(path)))):
            return self._send_file(path, kind)
        return self._refuse(HTTPStatus.NOT_FOUND, "No page in this folder links to such a file.")

    def _send_page(self, page: str) -> None:
        body = page.encode()
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        is_known = self.headers.get("If-None-Match") == tag
        status = HTTPStatus.NOT_MODIFIED if is_known else HTTPStatus.OK
        self._start(status, "text/html; charset=utf-8", len(body), {"ETag": tag})
        if not is_known and self.command == "GET":
            self.wfile.write(body)

    def _send_file(self, path: Path, kind: str) -> None:
        with path.open("rb") as file:
            self._start(HTTPStatus.OK, kind, None, {})  # A log may grow meanwhile.
            if self.command == "GET":
                shutil.copyfileobj(file, self.wfile)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        body = printable(reason).encode()
        self._start(status, _TEXT, len(body), {})
        if self.command == "GET":
            self.wfile.write(body)

    def _start(self, status: int, kind: str, length: int | None, headers: dict[str, str]) -> None:
        self.send_response(status)
        headers = headers | {
            "Content-Type": kind,
            "Cache-Control": "no-cache",
            "X-Content-Type-Options": "nosniff",
            "Cross-Origin-Resource-Policy": "same-origin",  # Or any site could load player.js.
        }
        for name, value in headers.items():
            self.send_header(name, value)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
