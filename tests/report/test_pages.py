"""Clicks through the pages in headless Chromium."""

import json
import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.envs.basic import MARKUP
from tests.support.rig import made_up_run, player_data, rows, serving, write_rows
from tests.support.searches import made_up_search
from tfrl.cli.main import main
from tfrl.report.run_page import Report
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.search_file import write_search

RELEASED_PLAYER_KEYS = {
    *("isWhole", "secondsPerStep", "value", "followed", "surprise", "reward", "intrinsic"),
    *("actions", "actionsLeftOut", "infos", "frameSteps", "screens", "texts", "heatmaps"),
}
NO_BACKGROUND_TRAFFIC = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or a request that leaves the disk and this machine."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 900}), []
    expect.set_options(timeout=20_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda m: "attribute" in m.text and troubles.append(m.text))
    local = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda r: r.url.startswith(local) or troubles.append(r.url))
    yield page
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def moved(maze_run, tmp_path_factory):
    """The maze's run, tested, zipped and unpacked elsewhere."""
    scratch = tmp_path_factory.mktemp("moved")
    run = shutil.copytree(maze_run, scratch / "run")
    assert main(["test", f"--log_dir={run}", "--episode_count=3"]) == 0
    shutil.unpack_archive(shutil.make_archive(scratch / "run", "zip", run), scratch / "a #b ü%20")
    shutil.rmtree(run)
    return scratch / "a #b ü%20"


def open_report(page, run):
    page.goto((run / "index.html").as_uri())
    expect(page.locator(".episode")).to_have_count(1)


def open_episode(page, run):
    return run / "episodes" / page.locator(".tile.open").get_attribute("data-name")


def test_the_report_shows_curves_tests_maps_and_settings(page, moved):
    open_report(page, moved)
    for title in ("Return", "Policy loss", "Value loss", "KL", "Entropy", "Steps a second"):
        expect(page.locator(f'svg[aria-label="{title}"] .stroke').first).to_be_attached()
    expect(page.locator("#tests")).to_contain_text("3 greedy")
    expect(page.locator("#settings tr", has_text="--max_timestep").first).to_contain_text("120000")
    expect(page.locator(".thumbnail img").first).to_have_js_property("naturalHeight", 160)
    expect(page.locator("#checkpoints canvas")).to_have_count(10)
    page.check("#one-scale")  # Then only the map with the highest value reaches the top colour.
    yellowest = page.locator("#checkpoints canvas").evaluate_all("""(all) => all.map((each) => {
        const { data } = each.getContext("2d").getImageData(0, 0, each.width, each.height);
        return Math.max(...data.filter((_, i) => i % 4 == 1));
    })""")
    assert max(yellowest) == 231 and yellowest[0] < 215


def test_the_player_plays_scrubs_steps_and_jumps(page, moved):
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
    page.wait_for_timeout(1500)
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
    early, late = (each.bounding_box() for each in page.locator(".episode").all())
    assert early["y"] == late["y"] and early["x"] < late["x"]
    expect(page.locator(".episode > header")).to_contain_text(["after 12,", "after 120,"])
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")
    page.locator(".close").first.click()
    expect(page.locator(".episode")).to_have_count(1)
    page.locator(".beside").last.click()
    expect(page.locator(".episode")).to_have_count(2)


def test_a_thousand_episodes_sort_and_filter(page, tmp_path):
    run = made_up_run(tmp_path / "run")
    for n in range(1000):
        summary = {"source": "train" if n % 10 else "test", "global_step": n}
        summary |= {"extrinsic_reward": n * 7 % 1000 - 500, "step": 1 + n * 3 % 1000}
        (run / f"episodes/{n}").mkdir(parents=True)
        (run / f"episodes/{n}/episode.json").write_text(json.dumps({"summary": summary}))
    Report(RunFolder(run)).write()
    page.goto((run / "index.html").as_uri())
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(24)
    expect(page.locator(".missing")).to_contain_text("999 cannot be played")
    firsts = {"step": 0, "-step": 999, "-reward": 857, "reward": 0, "-length": 333, "length": 0}
    for order, name in firsts.items():
        page.select_option("#order", order)
        expect(tiles.first).to_have_attribute("data-name", str(name))
    page.click("#more")
    expect(tiles).to_have_count(120)
    page.select_option("#source", "test")
    expect(page.locator("#episode-count")).to_contain_text("of 100 episodes")
    for name, bound in {"reward-from": "0", "step-to": "500", "length-from": "900"}.items():
        page.fill(f"#{name}", bound)
    kept = [n for n in range(0, 501, 10) if n * 7 % 1000 >= 500 and n * 3 % 1000 >= 899]
    expect(tiles).to_have_count(len(kept))
    page.fill("#length-from", "600")
    kept = [n for n in range(0, 501, 10) if n * 7 % 1000 >= 500 and n * 3 % 1000 >= 599]
    page.reload()
    expect(tiles).to_have_count(len(kept))
    assert kept


def test_continuous_heads_show_mean_and_std(page, train):
    run = train(env_type="tests.support.envs.basic:Mixed", show_episodes="best", initial_log_std=-1)
    open_report(page, run)
    first = rows(open_episode(page, run) / "episode.log")[0]["distribution"]["push"]
    reading = page.locator(".plots .chart", has_text="push[1]").locator("b").first.inner_text()
    mean, std = map(float, reading.split(" ± "))
    assert (mean, std) == pytest.approx((first["mean"][1], first["std"][1]), abs=0.06)
    expect(page.locator(".plots .title", has_text="probabilities")).to_have_count(2)


def test_users_text_stays_text(page, train, tmp_path, command):
    name = "<img src=x onerror=window.hacked=1>"
    run = train(
        name, env_type="tests.support.envs.basic:Hostile", show_episodes="best", best_metric=MARKUP
    )
    made_up_run(tmp_path / "other", env_kwargs={"note": MARKUP + "<!--"})
    command("compare", str(tmp_path), output=tmp_path / "compared")
    open_report(page, run)
    expect(page.locator("h1")).to_have_text(name)
    for place in (".text pre", ".info", ".plots", ".inputs", "#training", "#settings"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0 and page.evaluate("window.hacked") is None
    page.goto((tmp_path / "compared/comparison.html").as_uri())
    expect(page.locator("#differences")).to_contain_text(MARKUP)
    expect(page.locator("#curves svg")).to_have_count(2)
    expect(page.locator("#curves .faint")).to_have_count(4)
    page.get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_have_text(name)


def test_served_pages_follow_training_and_leave_the_player_alone(page, moved, tmp_path):
    run = shutil.copytree(moved, tmp_path / moved.name)
    with serving(tmp_path) as server:
        page.goto(server.url)
        made_up_run(tmp_path / "later/seed_1", [0] * 12)
        page.get_by_role("link", name="later/seed_1").click()
        expect(page.get_by_role("note")).to_contain_text("No reward seen yet")
        page.goto(server.url)
        page.fill("#search", "#B")
        expect(page.locator("#runs a")).to_have_count(1)
        page.click("#runs a")
        expect(page.locator(".episode")).to_have_count(1)
        page.locator("#scrubber").fill("4")
        write_rows(run / "metrics.jsonl", [{"global_step": 777_000, "wall_time": 99}], "a")
        expect(page.locator(".facts")).to_contain_text("777,000")
        expect(page.locator(".step")).to_have_text("4")


def test_the_player_plots_q_values_and_names_illegal_actions(page, train):
    flags = {
        "algorithm": "dqn",
        "env_type": "tests.support.envs.basic:Masked",
        "show_episodes": "best",
    }
    open_report(page, train(**flags, replay_start=0, minibatch_count=1))
    expect(page.locator('svg[aria-label="Action Q-values"]')).to_be_attached()
    expect(page.locator(".episode .plots")).to_contain_text("illegal")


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


def test_a_baseline_has_a_line_a_verdict_and_its_largest_loss(page, train):
    name = "tests/support/rules.py:right"
    folder = train(baselines=name, show_episodes="best", validation_episode_count=4)
    page.goto((folder / "index.html").as_uri())
    expect(page.locator("#overview figcaption")).to_contain_text(name)
    expect(page.locator('#overview .stroke[stroke-dasharray="4 4"]')).to_have_count(1)
    expect(page.locator("#baselines")).to_contain_text("4 of validation")
    expect(page.locator(".episode")).to_have_count(2)
    expect(page.locator(".episode").last).to_contain_text(f"played by {name}")


def test_the_player_shows_what_it_saw_why_and_by_what_rule(page, train):
    inventory = {"env_type": "examples/inventory.py:Inventory", "max_timestep": 128}
    run = train(**inventory, show_episodes="best", save_episode_gif=False)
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


def test_the_worst_episode_is_a_click_away_and_its_command_replays_it(page, moved, tmp_path):
    run = shutil.copytree(moved, tmp_path / "it's moved")
    open_report(page, run)
    (test,) = rows(run / "test_statistics.log")
    for rank, statistic in (("best", "max"), ("worst", "min")):
        page.click(f"#watch-{rank}")
        expect(page.locator(".episode header")).to_contain_text(rank)
        summary = json.loads((open_episode(page, run) / "episode.json").read_text())["summary"]
        assert summary["extrinsic_reward"] == test[f"extrinsic_reward_{statistic}"]
    _, *arguments = shlex.split(page.locator("#failures .command > code").inner_text())
    earlier = Checkpoints(RunFolder(run)).steps()[0]
    assert main([*arguments, f"--checkpoint={earlier}", "--nosave_episode_gif"]) == 0
    page.reload()
    page.locator(".same-seed button").click()
    expect(page.locator(".episode > header")).to_contain_text(["replay episode", "test episode"])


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


def test_the_page_says_what_it_cannot_show(page, moved, tmp_path):
    page.goto((moved / "index.html").as_uri() + "#episode=gone&reward-from=99")
    expect(page.locator(".missing")).to_contain_text("no episode gone")
    expect(page.locator("#no-match")).to_be_visible()
    page.goto("about:blank")
    open_report(page, moved)
    page.get_by_role("button", name="Player").click()
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Pause")

    run = made_up_run(tmp_path / "run", [1] * 9, metrics={"loss": [900, 3, 2, 1, 2, 1, 2, 1, 1]})
    Report(RunFolder(run)).write()
    page.goto((run / "index.html").as_uri())
    expect(page.locator(".off-scale")).to_contain_text("900")
    expect(page.locator("#failures")).to_contain_text("recorded no test")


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


def test_a_comparison_is_listed_and_a_stopped_server_is_named(page, moved, tmp_path, command):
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
    expect(page.get_by_role("alert")).to_be_visible()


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
