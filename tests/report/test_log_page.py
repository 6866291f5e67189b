"""The report of a run that has only a log."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import tfrl
from tests.offline import logs
from tests.offline.test_runs import BRIEF
from tfrl.offline.estimation import estimator

NAME = "<b>valve</b>"


def test_it_shows_the_verdict_and_what_the_policy_and_the_log_do(page, tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "GRADIENT_STEPS", 50)
    columns = logs.tank()
    columns[NAME] = columns.pop("action")
    flags = {"demonstrations": logs.write(tmp_path / "a.csv", columns), "action_columns": NAME}
    run = tfrl.train(None, BRIEF | flags | {"log_dir": tmp_path / "run"}).log_dir
    page.goto((run / "index.html").as_uri())
    expect(page.locator("#verdict")).to_contain_text("Run tfrl test")

    found, policy = tfrl.test(run).estimate, tfrl.load_policy(run)
    shown = json.loads((run / "log_proposals.json").read_text())
    rows = [int(each.removeprefix("row ").replace(",", "")) - 2 for each in shown["places"]]
    proposed = [policy.act([columns["level"][i], columns["wind"][i]])[0] for i in rows]
    assert shown["actions"][0]["proposed"] == pytest.approx(proposed, abs=1e-3)
    assert shown["actions"][0]["logged"] == pytest.approx(columns[NAME][rows], abs=1e-3)

    page.reload()
    expect(page.locator("#verdict b")).to_have_text(estimator.describe_estimate(found)[0])
    expect(page.locator("#watch")).to_be_hidden()
    expect(page.locator("#over-time .title")).to_have_text(NAME)
    furthest = np.abs(columns[NAME][rows] - proposed).argmax()
    expect(page.locator("#differences td").first).to_have_text(shown["places"][furthest])
    page.locator("#log-time").fill("100")
    expect(page.locator("#over-time .hint").first).to_contain_text(f"{shown['places'][100]} to")
