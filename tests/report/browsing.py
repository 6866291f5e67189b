"""Steps that the tests in Chromium share."""

from playwright.sync_api import expect


def open_report(page, run):
    page.goto((run / "index.html").as_uri())
    expect(page.locator(".episode")).to_have_count(1)


def open_episode(page, run):
    return run / "episodes" / page.locator(".tile.open").get_attribute("data-name")
