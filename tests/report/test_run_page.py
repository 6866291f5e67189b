"""Clicks through a run's report in Chromium."""

import json
import shlex
import shutil

from playwright.sync_api import expect

from tests.report.browsing import open_episode, open_report
from tests.support.envs.basic import MARKUP
from tests.support.recorded import RIGHT, WITH_BASELINE
from tests.support.rig import made_up_run, rows
from tfrl.cli.main import main
from tfrl.report.run_page import Report
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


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


def test_a_baseline_has_a_line_a_verdict_and_its_largest_loss(page, shared_run):
    folder = shared_run(**WITH_BASELINE)
    page.goto((folder / "index.html").as_uri())
    expect(page.locator("#overview figcaption")).to_contain_text(RIGHT)
    expect(page.locator('#overview .stroke[stroke-dasharray="4 4"]')).to_have_count(1)
    expect(page.locator("#baselines")).to_contain_text("4 of validation")
    expect(page.locator(".episode")).to_have_count(2)
    expect(page.locator(".episode").last).to_contain_text(f"played by {RIGHT}")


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
