"""Times the report of a huge run, of a 100,000-step episode, and of a folder of 200 runs.

python -m benchmarks.report.large_runs [huge_run] [long_episode] [many_runs]

It needs chromium on the PATH, and 2 GB of scratch space.
"""

import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import orjson
from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import lines_of, tfrl
from tfrl.report.run_page import Report
from tfrl.report.server import Server
from tfrl.runs.folder import RunFolder

ROWS, EPISODES = 2_000_000, 1000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def enlarge(folder: Path) -> None:
    last = lines_of(folder / "metrics.jsonl")[-1]
    with (folder / "metrics.jsonl").open("ab") as file:
        for row in range(ROWS):
            file.write(orjson.dumps(last | {"global_step": last["global_step"] + row}) + b"\n")
    episode = next(folder.glob("episodes/train*"))
    for number in range(EPISODES):
        shutil.copytree(episode, folder / f"episodes/{number}", copy_function=os.link)


def timed(what: str, work) -> None:
    start = time.perf_counter()
    work()
    print(f"| {what} | {time.perf_counter() - start:.2f} |", flush=True)


def opening(page: Page, address: str, selector: str):
    return lambda: (page.goto(address), page.wait_for_selector(selector, state="attached"))


def huge_run(run: Path, page: Page) -> None:
    """2 million rows of metrics and 1,000 episodes."""
    enlarge(run)
    report = Report(RunFolder(run))
    timed("Reading all rows, once", report.write)
    timed("A refresh in training", report.write)
    timed("A refresh in a new process", lambda: Report(RunFolder(run)).write())
    timed("Opening the page", opening(page, (run / "index.html").as_uri(), ".episode"))
    timed("Sorting the gallery", lambda: page.select_option("#order", "-reward"))
    print(f"index.html: {(run / 'index.html').stat().st_size / 1e6:.2f} MB")


def long_episode(run: Path, page: Page) -> None:
    endless = {"env_kwargs": {"max_episode_steps": -1}, "episode_step_cap": 100_000}
    tfrl("test", {"log_dir": run, "episode_count": 1} | endless)
    address = (run / "index.html").as_uri()
    timed("Opening a 100,000-step episode", opening(page, address, ".plots svg"))
    assert page.inner_text(".status").startswith("step 0 of 100000")
    timed("Moving to another step", lambda: page.locator("#scrubber").fill("77777"))


def many_runs(run: Path, page: Page) -> None:
    for number in range(200):
        shutil.copytree(run, run.parent / f"many/{number}", copy_function=os.link)
    with Server(run.parent / "many", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        timed("Opening a folder of 200 runs", opening(page, server.url, "tr:nth-child(200)"))
        page.goto("about:blank")
        server.shutdown()


if __name__ == "__main__":
    cases = {each.__name__: each for each in (huge_run, long_episode, many_runs)}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        trained = Path(scratch, "trained")
        tfrl("train", {"log_dir": trained, "env_type": "Pendulum-v1", "max_timestep": 20_000})
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        print("| Work | Seconds |\n|---|---|")
        for name in sys.argv[1:] or cases:
            cases[name](shutil.copytree(trained, Path(scratch, name)), browser.new_page())
