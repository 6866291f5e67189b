"""Headless Chromium, which starts once for this folder's tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tfrl.cli.main import main

NO_BACKGROUND_TRAFFIC = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
VIEWPORT = {"width": 1280, "height": 900}


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)


@pytest.fixture(scope="package")
def window(browser):
    """Its blank tab keeps it open, since a new tab costs far less than a new window."""
    window = browser.new_context(viewport=VIEWPORT)
    window.new_page()
    return window


@pytest.fixture
def page(window):
    yield from watched(window.new_page())


@pytest.fixture
def timed_page(browser):
    """With a clock that the test can move. That holds for a whole window, so it has its own."""
    page = browser.new_page(viewport=VIEWPORT)
    page.clock.install()
    yield from watched(page)


def watched(page):
    """Fails the test on a script error, or a request that leaves the disk and this machine."""
    troubles = []
    expect.set_options(timeout=20_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda m: "attribute" in m.text and troubles.append(m.text))
    local = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda r: r.url.startswith(local) or troubles.append(r.url))
    yield page
    page.close()
    assert troubles == []


@pytest.fixture(scope="package")
def moved(maze_run, tmp_path_factory):
    """The maze's run, tested, zipped and unpacked elsewhere."""
    scratch = tmp_path_factory.mktemp("moved")
    run = shutil.copytree(maze_run, scratch / "run")
    assert main(["test", f"--log_dir={run}", "--episode_count=3"]) == 0
    shutil.unpack_archive(shutil.make_archive(scratch / "run", "zip", run), scratch / "a #b ü%20")
    shutil.rmtree(run)
    return scratch / "a #b ü%20"
