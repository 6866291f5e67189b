"""Self-play's pool, the rating, and tests against fixed opponents."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest

import tfrl
from tests.support.rig import QUICK, Rig, page_data, player_data, rows, spec_of, training_episodes
from tfrl.algorithms.acting import agent
from tfrl.algorithms.acting.pool_actor import PoolNoise
from tfrl.commands.startup.fitting import fit_to_spaces
from tfrl.commands.tuning.plan import plan_search
from tfrl.config.fields import flatten_config
from tfrl.environment.multi_agent.results import Seating, result_statistics
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.features.multi_agent.self_play import live_rating
from tfrl.networks.opponent_pool import RECORD
from tfrl.report.comparison import Comparison
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.game_results import game_statistics
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.turns import TURN, Turn

quick = pytest.mark.quick
NIM = {"env_type": "tests.support.envs.games:Nim", "self_play": True}
PERFECT = "tests/support/envs/games.py:perfect_nim"
UNSEEN = {"show_episodes": "none"}


def pool_of(run):
    return Checkpoints(RunFolder(run)).latest().weights["opponent_pool/1"].copy().view(RECORD)[:, 0]


def add_snapshot(rig, slot, bias, games=0, points=0):
    """One that all but always takes the action with the larger bias. The live policy is kept."""
    pool, variable = rig.network.opponent_pool, rig.network.variables["actor/head/1"]
    before = variable.numpy()
    variable.assign(bias)
    pool.store(slot)
    variable.assign(before)
    records = pool.records
    records[slot] = slot + 1, 0, 0, games, points
    pool.records = records


@quick
@pytest.mark.parametrize("in_numpy", [True, False])
def test_a_snapshot_keeps_its_seat_for_a_game_and_is_not_trained_on(in_numpy, monkeypatch):
    monkeypatch.setattr(agent, "runs_in_numpy", lambda _: in_numpy)
    with Rig(**NIM, env_kwargs={"pile": 7}, self_play_pool_share=1, batch_size=40) as rig:
        add_snapshot(rig, 0, [50, 0])
        add_snapshot(rig, 1, [0, 50])
        collected = rig.collect()
    trajectory = collected.batch.trajectory
    turn, choice = trajectory.observation[TURN], trajectory.action.choices[..., 0]
    is_opponent = (turn[..., Turn.IS_OPPONENT] > 0) & trajectory.mask.all(-1)
    assert np.array_equal(choice[is_opponent] + 1, turn[is_opponent][:, Turn.SNAPSHOT])
    assert not trajectory.steps[is_opponent].any()
    assert set(choice[trajectory.steps > 0]) == {0, 1}
    assert {each.snapshot for each in collected.episodes} == {1, 2}
    assert {each.summary["seat"] for each in collected.episodes} == {"first", "second"}
    # Each run of one agent's decisions met one snapshot.
    goes_on = ~(trajectory.terminated | trajectory.truncated)[:-1]
    assert np.array_equal(*(x[goes_on][:, Turn.SNAPSHOT] for x in (turn[:-1], turn[1:])))
    for each in collected.episodes:
        assert each.summary["extrinsic_reward"] == 2 * each.summary["win_rate"] - 1


@quick
@pytest.mark.parametrize("share", [0, 0.25])
def test_the_pool_plays_its_share_of_the_games(share):
    with Rig(**NIM, self_play_pool_share=share, batch_size=200) as rig:
        episodes = rig.collect().episodes
    assert np.mean(["opponent" in each.summary for each in episodes]) == pytest.approx(share, 0.3)


@quick
def test_a_snapshot_is_drawn_more_often_the_more_it_wins():
    with Rig(**NIM) as rig:
        add_snapshot(rig, 0, [0, 0], games=99, points=89.5)
        add_snapshot(rig, 3, [0, 0], games=99, points=9.5)
        inner = PolicyNoise(rig.spec.actions, np.random.default_rng(0))
        drawn = PoolNoise(inner, rig.network.opponent_pool).draw((1000, 4), "float32")[..., -1]
    assert set(drawn.flat) == {1, 4} and np.mean(drawn == 4) == pytest.approx(0.9, abs=0.02)


@quick
def test_the_rating_is_the_lead_at_which_the_points_are_expected():
    records = np.array([(1, 0, 0, 10**6, 0.5 * 10**6), (0, 0, 0, 0, 0)], RECORD)
    assert live_rating(records) == 0
    records[0] = 1, 0, 100, 1.1e6, 1e6  # Odds of ten to one are 400 points.
    assert live_rating(records) == pytest.approx(500, abs=0.1)


def test_the_pool_is_bounded_and_resumes_exactly(train):
    flags = NIM | {"self_play_pool_size": 3, "self_play_interval": 64}
    run = train(**flags, max_timestep=320)
    before, weights = pool_of(run), Checkpoints(RunFolder(run)).latest().weights["opponent_pool/0"]
    assert len(before) == 3 and before["number"].max() == 5
    assert (before["step"] == 64 * (before["number"] - 1)).all() and before["games"].any()
    train(
        **flags | {"self_play_interval": 10**6, "self_play_pool_share": 0},
        max_timestep=352,
        resume=True,
    )
    assert Checkpoints(RunFolder(run)).latest().global_step == 352
    assert np.array_equal(pool_of(run), before)
    assert np.array_equal(Checkpoints(RunFolder(run)).latest().weights["opponent_pool/0"], weights)
    fresh = train("fresh", **NIM, initialize_from=run, self_play_pool_size=2)
    assert pool_of(fresh)["number"].tolist() == [1, 0]


@pytest.fixture(scope="module")
def nim_run(tmp_path_factory):
    flags = QUICK | NIM | {"env_kwargs": {"pile": 0}, "compilation": "xla", "environment_count": 8}
    flags |= {"max_timestep": 12_000, "save_interval_step": 4000, "learning_rate": 0.01}
    flags |= {"epoch_count": 4, "hidden_sizes": "16", "show_episodes": "best", "gamma": 1}
    del flags["validation_episode_count"]
    return tfrl.train(None, flags | {"log_dir": tmp_path_factory.mktemp("nim")}).log_dir


def test_self_play_solves_nim_and_is_validated_by_its_rating(nim_run):
    policy = tfrl.load_policy(nim_run)
    for pile in (1, 2, 4, 5, 7):
        assert policy.act({"pile": pile, "action_mask": [1, pile > 1]}) == pile % 3
    validations = [row for row in rows(nim_run / "metrics.jsonl") if "validation_rating" in row]
    best = Checkpoints(RunFolder(nim_run)).best_if_intact().progress
    assert best["best_metric"] == "rating"
    assert best["best_score"] == max(row["validation_rating"] for row in validations) > 100
    assert validations[-1]["self_play_rating"] > 50
    assert {"seat", "opponent", "win_rate"} < set().union(*training_episodes(nim_run))
    page = page_data(nim_run / "index.html")
    assert page["opponents"] == ["random"] and "validation_rating" in dict(page["metrics"])
    assert not page["advice"]


def test_a_test_alternates_seats_and_knows_the_games_values(nim_run, command):
    flags = {"log_dir": nim_run, "opponent": PERFECT, "env_kwargs": {"pile": 4}}
    status, out, error = command("test", **flags, episode_count=40, save_episode_gif=False)
    assert status == 0 and not error
    line = rows(nim_run / "test_statistics.log")[-1]
    assert (line["win_rate"], line["draw_rate"], line["loss_rate"]) == (0.5, 0, 0.5)
    assert (line["win_rate_as_first"], line["loss_rate_as_second"]) == (1, 1)
    assert line["win_rate_low"] < 0.5 < line["win_rate_high"] and line["rating"] == 0
    assert "as first, in 20: won 100.0% (83.9% to 100.0%)" in out and "all games ran alike" in out
    episodes = rows(nim_run / line["file"])
    assert [each["seat"] for each in episodes] == ["first", "second"] * 20
    # The loser's last value: at 3, the game is lost.
    lost = next(nim_run.glob("episodes/test*reward-1*"))
    steps = rows(lost / "episode.log")
    assert [(x["agent"], "is_opponent" in x) for x in steps[:2]] == [
        ("first", True),
        ("second", False),
    ]
    assert steps[0]["action"] == 1 and steps[1]["extrinsic_reward"] == -1
    assert steps[1]["value"] == pytest.approx(-1, abs=0.3)
    assert player_data(lost)["agents"][0]["playedBy"] == PERFECT
    status, out, _ = command("test", **flags | UNSEEN, episode_seed=episodes[1]["seed"])
    assert status == 0 and "return -1 in 3 steps" in out


def test_opponents_may_be_runs_rules_or_none_on_any_threads(nim_run):
    def tested(**flags):
        return tfrl.test(nim_run, UNSEEN | {"episode_count": 48, "redo": True} | flags)

    several = ["random", str(nim_run), "tests/support/envs/games.py:greedy_nim"]
    one, other = tested(opponent=several, thread_count=1), tested(opponent=several, thread_count=3)
    assert one.episodes == other.episodes
    assert [each["opponent"] for each in one.episodes[:6:2]] == several
    assert one.statistics["win_rate_against_random"] > one.statistics[f"win_rate_against_{nim_run}"]
    assert {each["opponent"] for each in tested().episodes} == {"random"}
    alone = tested(opponent="none").statistics
    assert "win_rate" not in alone and alone["return_first"] == -alone["return_second"] != 0
    assert tested(opponent=lambda seen, mask, generator: 1).statistics["win_rate"] > 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"opponent": "tests/support/envs/games.py:cheating_nim"}, "which the action mask forbids"),
        ({"opponent": "tests/runs/stored/format_1_grid"}, "has the observation space"),
        ({"opponent": "random,random"}, "names random twice"),
        ({"baselines": "random"}, "For a game, give --opponent"),
    ],
)
def test_opponents_that_cannot_play_are_refused(nim_run, command, flags, message):
    status, _, error = command("test", log_dir=nim_run, **UNSEEN | flags)
    assert status == 2 and message in error


@quick
@pytest.mark.parametrize(
    ("flags", "opponents", "metric"),
    [
        ({}, ["random"], "rating"),
        ({"validation_opponents": PERFECT, "best_metric": "win_rate"}, [PERFECT], "win_rate"),
        ({"validation_opponents": "none"}, ["none"], "extrinsic_reward"),
    ],
)
def test_a_zero_sum_game_is_rated_even_without_a_pool(train, flags, opponents, metric):
    run = train(env_type=NIM["env_type"], validation_episode_count=2, **flags)
    config = json.loads((run / "config.json").read_text())["config"]
    assert (config["validation_opponents"], config["best_metric"]) == (opponents, metric)
    last = rows(run / "metrics.jsonl")[-1]
    assert ("validation_rating" in last) == (opponents != ["none"])
    assert "self_play_rating" not in last
    if PERFECT in opponents:
        assert last["validation_loss_rate_as_second"] == 1


@quick
def test_the_agents_of_one_policy_are_a_team_and_equal_returns_a_draw():
    roster = spec_of("tests.support.envs.games:Bazaar", agent_policies={"c": "alone"}).roster
    assert roster.seats == ("shared", "c")
    results = [result_statistics(roster, Seating(0), each) for each in ([2, 0, 1], [2, 1, 1])]
    assert [(each["draw_rate"], each["win_rate"]) for each in results] == [(1, 0), (0, 1)]


@quick
@pytest.mark.parametrize("wins", [0, 7, 30])
def test_intervals_are_wilsons(wins):
    about = {"seat": "x", "opponent": "y", "step": 1, "value": 0, "draw_rate": 0}
    games = [about | {"win_rate": i < wins, "loss_rate": i >= wins} for i in range(30)]
    found = game_statistics(games)
    expected = binomtest(wins, 30).proportion_ci(method="wilson")
    assert (found["win_rate_low"], found["win_rate_high"]) == pytest.approx(expected)
    assert found["rating_low"] < found["rating"] < found["rating_high"]


@quick
def test_the_general_preset_knows_a_game_from_teamwork():
    def settings(name, **flags):
        resolved = resolve(
            {"env_type": f"tests.support.envs.games:{name}", "max_timestep": 10**6} | flags
        )
        return flatten_config(
            fit_to_spaces(resolved, spec_of(f"tests.support.envs.games:{name}")).config
        )

    nim, team = settings("Nim"), settings("Shifts")
    assert (nim["entropy_coefficient"], team["entropy_coefficient"]) == (0.2, 0.01)
    assert (
        settings("Shifts", self_play=True)["gae_lambda"] == nim["gae_lambda"] < team["gae_lambda"]
    )
    assert 2 * nim["batch_size"] * nim["environment_count"] == 4096


def test_a_comparison_goes_by_the_rating_and_by_the_runs_own_opponents(train):
    runs = [train(f"seed_{seed}", **NIM, seed=seed) for seed in (1, 2)]
    for run, opponent in zip(runs, (PERFECT, "none"), strict=True):
        tfrl.test(run, UNSEEN | {"opponent": opponent, "episode_count": 4})
    assert any(
        "different opponents" in each for each in Comparison(list(map(RunFolder, runs))).warnings()
    )
    for run in runs:
        tfrl.test(run, UNSEEN | {"episode_count": 2})
    comparison = Comparison(list(map(RunFolder, runs)))
    assert [run.opponents for run in comparison.runs] == [["random"]] * 2
    rating = rows(runs[0] / "metrics.jsonl")[-1]["validation_rating"]
    assert comparison.runs[0].curves["steps"][1][-1] == pytest.approx(rating)
    flags = {each["flags"] for each in page_data(runs[1] / "index.html")["outcomes"]}
    assert flags == {"", "--opponent=none"}


@quick
def test_a_search_goes_by_the_rating_and_may_keep_the_presets_choices(tmp_path):
    search = plan_search(NIM | {"log_dir": tmp_path}).search
    assert search.metric == "rating" and search.start["gae_lambda"] in search.space["gae_lambda"]
