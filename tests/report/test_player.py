"""Clicks through the report's player in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from tests.report.browsing import open_episode, open_report
from tests.support.recorded import MIXED, RECORDED
from tests.support.rig import player_data, rows

RELEASED_PLAYER_KEYS = {
    *("isWhole", "secondsPerStep", "value", "followed", "surprise", "reward", "intrinsic"),
    *("actions", "actionsLeftOut", "infos", "frameSteps", "screens", "texts", "heatmaps"),
}


def test_the_player_plays_scrubs_steps_and_jumps(timed_page, moved):
    page = timed_page
    open_report(page, moved)
    episode, step = open_episode(page, moved), page.locator(".step")
    data, log = player_data(episode), rows(episode / "episode.log")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.press("ArrowLeft")
    expect(step).to_have_text("10")
    page.locator("#scrubber").fill("5")
    expect(page.get_by_alt_text("Screen")).to_have_attribute("src", data["screens"][5])
    expect(page.locator(".map img")).to_have_attribute("src", data["heatmaps"][0]["images"][5])
    expect(page.locator(".text pre")).to_have_text(log[5]["screen"])
    value, _, actions = page.locator(".plots .chart").all()
    assert float(value.locator("b").first.inner_text()) == pytest.approx(log[5]["value"], 1e-3)
    taken, *shares = actions.locator("b").all_inner_texts()
    assert [int(each[:-1]) / 100 for each in shares] == pytest.approx(
        log[5]["distribution"], abs=0.006
    )
    assert taken.split()[0] == ["up", "right", "down", "left"][log[5]["action"]]

    errors = [abs(v - g) for v, g in zip(data["value"], data["followed"], strict=True)]
    page.locator(".value-errors button").first.click()
    expect(step).to_have_text(str(errors.index(max(errors))))
    value.locator(".canvas").click(position={"x": 2, "y": 40})
    expect(step).to_have_text("0")

    page.select_option("#speed", "0.25")  # So that it does not end before the pause.
    page.click("#play")
    expect(step).not_to_have_text("0")
    page.get_by_role("button", name="Pause").click()
    paused = step.inner_text()
    page.clock.run_for(1500)
    assert step.inner_text() == paused
    page.reload()
    expect(step).to_have_text(paused)
    page.select_option("#speed", "16")
    page.click("#play")
    expect(step).to_have_text(str(len(log)))
    expect(page.locator("#play")).to_have_text("Play")
    page.wait_for_url(f"**step={len(log)}")


def test_two_episodes_move_together_also_in_a_narrow_window(page, moved):
    open_report(page, moved)
    page.click("#early-late")
    expect(page.locator(".episode")).to_have_count(2)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".step")).to_have_text(["1", "1"])
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")
    page.keyboard.press("Space")
    early, late = (each.bounding_box() for each in page.locator(".episode").all())
    assert early["y"] == late["y"] and early["x"] < late["x"]
    expect(page.locator(".episode > header")).to_contain_text(["after 12,", "after 120,"])
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")
    page.locator(".close").first.click()
    expect(page.locator(".episode")).to_have_count(1)
    page.locator(".beside").last.click()
    expect(page.locator(".episode")).to_have_count(2)


def test_continuous_heads_show_mean_and_std(page, shared_run):
    run = shared_run(**MIXED)
    open_report(page, run)
    first = rows(open_episode(page, run) / "episode.log")[0]["distribution"]["push"]
    reading = page.locator(".plots .chart", has_text="push[1]").locator("b").first.inner_text()
    mean, std = map(float, reading.split(" ± "))
    assert (mean, std) == pytest.approx((first["mean"][1], first["std"][1]), abs=0.06)
    expect(page.locator(".plots .title", has_text="probabilities")).to_have_count(2)


def test_the_player_plots_q_values_and_names_illegal_actions(page, train):
    flags = RECORDED | {"algorithm": "dqn", "env_type": "tests.support.envs.basic:Masked"}
    open_report(page, train(**flags, replay_start=0, minibatch_count=1, max_timestep=16))
    expect(page.locator('svg[aria-label="Action Q-values"]')).to_be_attached()
    expect(page.locator(".episode .plots")).to_contain_text("illegal")


def test_the_player_shows_what_it_saw_why_and_by_what_rule(page, train):
    inventory = {"env_type": "examples/inventory.py:Inventory", "batch_size": 64}
    run = train(**inventory, **RECORDED)
    open_report(page, run)
    log = rows(open_episode(page, run) / "episode.log")
    step = next(row["step"] for row in log if not all(row["mask"][0]))
    page.locator("#scrubber").fill(str(step))
    seen, inputs = log[step]["observation"], page.locator(".input-list .input")
    expect(inputs.locator(".name")).to_contain_text(["bread in stock", "milk", "eggs", "weekday"])
    day = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][seen["weekday"]]
    expect(inputs.locator(".number")).to_contain_text([*(f"{x:g}" for x in seen["stock"]), day])
    expect(page.locator(".group")).to_have_text("stock")
    expect(page.locator(".reason")).to_have_count(3)
    expect(page.locator(".plots .chart", has_text="crates of bread")).to_contain_text("3 illegal")
    expect(page.locator(".rule-view")).to_have_count(3)
    page.set_viewport_size({"width": 400, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 400")


def test_heatmaps_give_values_and_charts_give_none_where_they_have_none(page, moved):
    open_report(page, moved)
    value = rows(open_episode(page, moved) / "episode.log")[0]["value"]
    page.locator(".screens .marker").hover()
    assert float(page.locator(".screens .reading").inner_text().split()[0]) == pytest.approx(
        value, 0.01
    )
    chart = page.locator("#overview .chart")
    before = chart.locator(".key").last.bounding_box()
    chart.locator(".canvas").hover(position={"x": 100, "y": 50})
    expect(chart.locator(".key").last).to_have_text("test \N{EN DASH}")
    assert chart.locator(".key").last.bounding_box() == before


def test_an_episode_of_an_earlier_release_plays_and_says_what_it_lacks(page, moved, tmp_path):
    run = shutil.copytree(moved, tmp_path / "run")
    for episode in run.glob("episodes/*"):
        data = {k: v for k, v in player_data(episode).items() if k in RELEASED_PLAYER_KEYS}
        for part in data["actions"] + data["heatmaps"]:
            for key in ("rule", "labels", "cells", "isFlat"):
                part.pop(key, None)
        (episode / "player.js").write_text(f"receiveEpisode({json.dumps(data)});")
    open_report(page, run)
    expect(page.locator(".unrecorded")).to_contain_text("without its observations")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".step")).to_have_text("1")


def test_a_games_report_shows_the_rating_the_rates_and_whose_turn_it_is(page, train, command):
    run = train(env_type="tests.support.envs.games:Nim", self_play=True, save_interval_step=16)
    flags = {
        "opponent": "tests.support.envs.games:perfect_nim",
        "episode_count": 2,
        "save_episode_screen": True,
    }
    assert command("test", log_dir=run, **flags)[0] == 0
    open_report(page, run)
    expect(page.locator('svg[aria-label="Elo rating"] .stroke').first).to_be_attached()
    expect(page.locator("#games tr", has_text="as second")).to_contain_text("100%")
    log = rows(open_episode(page, run) / "episode.log")
    for row in log:
        expect(page.locator(".turn")).to_have_text(
            f"Step {row['step']} of 3: {row['agent']}'s turn"
        )
        expect(page.locator('.agent[aria-pressed="true"]')).to_contain_text(row["agent"])
        expect(page.locator(".text pre")).to_have_text(row["screen"])
        expect(page.locator(".input-list .number")).to_have_text(str(row["observation"]["pile"]))
        value, _, actions = page.locator(".plots .chart").all()
        assert float(value.locator("b").first.inner_text()) == pytest.approx(row["value"], 1e-3)
        expect(actions).to_contain_text(f"taken take {['one', 'two'][row['action'] - 1]}")
        page.keyboard.press("ArrowRight")
    expect(page.locator(".turn")).to_contain_text("the end")
    page.locator(".agent", has_text=log[1]["agent"]).click()
    expect(page.locator("#scrubber")).to_have_value("1")


def test_the_table_of_entities_follows_the_step_and_marks_the_choice(page, train):
    dispatch = {"env_type": "examples/dispatch.py:Dispatch", "action_entities": "observation"}
    run = train(**dispatch, show_episodes="best")
    open_report(page, run)
    log = rows(open_episode(page, run) / "episode.log")
    for step in (0, 30):
        page.locator("#scrubber").fill(str(step))
        expect(page.locator(".entities tbody tr")).to_have_count(len(log[step]["observation"]))
        expect(page.locator(".entities .chosen td").first).to_have_text(str(log[step]["action"]))
    expect(page.locator(".entities th").last).to_have_text("weight")
