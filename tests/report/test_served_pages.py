"""Clicks through the pages of `tfrl browse` in Chromium."""

import shutil

from playwright.sync_api import expect

from tests.support.envs.basic import MARKUP
from tests.support.rig import made_up_run, serving, write_rows
from tests.support.searches import made_up_search
from tfrl.runs.search_file import write_search

REFRESH = 10_000
"""Milliseconds, in which a served page asks for new data."""


def test_served_pages_follow_training_and_leave_the_player_alone(timed_page, moved, tmp_path):
    page = timed_page
    run = shutil.copytree(moved, tmp_path / moved.name)
    with serving(tmp_path) as server:
        page.goto(server.url)
        made_up_run(tmp_path / "later/seed_1", [0] * 12)
        page.clock.fast_forward(REFRESH)
        page.get_by_role("link", name="later/seed_1").click()
        expect(page.get_by_role("note")).to_contain_text("No reward seen yet")
        page.goto(server.url)
        page.fill("#search", "#B")
        expect(page.locator("#runs a")).to_have_count(1)
        page.click("#runs a")
        expect(page.locator(".episode")).to_have_count(1)
        page.locator("#scrubber").fill("4")
        write_rows(run / "metrics.jsonl", [{"global_step": 777_000, "wall_time": 99}], "a")
        page.clock.fast_forward(REFRESH)
        expect(page.locator(".facts")).to_contain_text("777,000")
        expect(page.locator(".step")).to_have_text("4")


def test_a_search_shows_its_reruns_its_trials_and_what_mattered(page, tmp_path):
    search = made_up_search(tmp_path, trial_count=12)
    search.trials[-1].state, search.trials[-1].message = "diverged", MARKUP
    (tmp_path / "search").mkdir()
    write_search(tmp_path / "search", search)
    with serving(tmp_path) as server:
        page.goto(server.url)
        expect(page.locator("tbody")).to_contain_text("12 of 12 trials")
        page.get_by_role("link", name="search").click()
        expect(page.locator("#result tbody tr")).to_have_count(4)
        expect(page.locator("#importances tbody tr").first).to_contain_text("--learning_rate")
        expect(page.locator("#trials tbody tr")).to_have_count(12)
        expect(page.locator("#failures")).to_contain_text(MARKUP)


def test_a_comparison_is_listed_and_a_stopped_server_is_named(timed_page, moved, tmp_path, command):
    page = timed_page
    shutil.copytree(moved, tmp_path / "run")
    made_up_run(tmp_path / "other", algorithm="a2c")
    command("compare", str(tmp_path), output=tmp_path / "compared")
    with serving(tmp_path) as server:
        page.goto(server.url)
        page.get_by_role("link", name="compared/comparison.html").click()
        expect(page.locator(".legend")).to_contain_text("A2C")
        assert "`" not in page.inner_text("main")
        page.goto(f"{server.url}run/")
        expect(page.locator("#failures .command > code")).to_contain_text(str(tmp_path / "run"))
    page.locator(".watch").nth(9).click()
    expect(page.locator(".missing")).to_contain_text("server is not answering")
    page.clock.fast_forward(REFRESH)
    expect(page.get_by_role("alert")).to_be_visible()
