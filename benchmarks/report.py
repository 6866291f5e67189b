"""Times the report of a made-up run with 2 million metric rows and 1,000 episodes.

python benchmarks/report.py    (it needs chromium on the PATH, and 2 GB of scratch space)
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

import orjson
from playwright.sync_api import sync_playwright
from runs import lines_of, tfrl

from tfrl.report.run_page import Report

ROWS, EPISODES = 2_000_000, 1000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def enlarge(folder: Path) -> None:
    last = lines_of(folder / "metrics.jsonl")[-1]
    with (folder / "metrics.jsonl").open("ab") as file:
        for row in range(ROWS):
            file.write(orjson.dumps(last | {"global_step": last["global_step"] + row}) + b"\n")
    episode = next(folder.glob("episodes/*"))
    for number in range(EPISODES):
        shutil.copytree(episode, folder / f"episodes/{number}", copy_function=os.link)


def timed(what: str, work) -> None:
    start = time.perf_counter()
    work()
    print(f"| {what} | {time.perf_counter() - start:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        run = Path(scratch)
        tfrl("train", {"log_dir": run, "max_timestep": 20_000})
        enlarge(run)
        print("| Work | Seconds |\n|---|---|")
        report = Report(run)
        timed("Reading all rows, once", report.write)
        timed("A refresh in training", report.write)
        timed("A refresh in a new process", lambda: Report(run).write())
        page = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET
        ).new_page()
        address = (run / "index.html").as_uri()
        timed("Opening the page", lambda: (page.goto(address), page.wait_for_selector(".episode")))
        timed("Sorting the gallery", lambda: page.select_option("#order", "-reward"))
        print(f"index.html: {(run / 'index.html').stat().st_size / 1e6:.2f} MB")
