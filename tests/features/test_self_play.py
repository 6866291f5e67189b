"""Self-play: its pool, its rating, and the settings that suit it."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfrl
from tests.support.game_runs import NIM, solved_nim
from tests.support.rig import Rig, page_data, rows, spec_of, training_episodes
from tests.support.weights import last_weights
from tfrl.algorithms.acting import agent
from tfrl.algorithms.acting.pool_actor import PoolNoise
from tfrl.commands.startup.fitting import fit_to_spaces
from tfrl.commands.tuning.plan import plan_search
from tfrl.config.fields import flatten_config
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.features.multi_agent.self_play import live_rating
from tfrl.networks.opponent_pool import RECORD
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.training.worker_group import WorkerGroup


def pool_of(run):
    return last_weights(run)["opponent_pool/1"].copy().view(RECORD)[:, 0]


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


@pytest.fixture
def nim_run(shared_run, tmp_path):
    return solved_nim(shared_run, tmp_path / "nim")


@pytest.mark.quick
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


@pytest.mark.quick
@pytest.mark.parametrize("share", [0, 0.25])
def test_the_pool_plays_its_share_of_the_games(share):
    with Rig(**NIM, self_play_pool_share=share, batch_size=200) as rig:
        episodes = rig.collect().episodes
    assert np.mean(["opponent" in each.summary for each in episodes]) == pytest.approx(share, 0.3)


@pytest.mark.quick
def test_a_snapshot_is_drawn_more_often_the_more_it_wins():
    with Rig(**NIM) as rig:
        add_snapshot(rig, 0, [0, 0], games=99, points=89.5)
        add_snapshot(rig, 3, [0, 0], games=99, points=9.5)
        inner = PolicyNoise(rig.spec.actions, np.random.default_rng(0))
        drawn = PoolNoise(inner, rig.network.opponent_pool, rig.spec.actions).draw(
            (1000, 4), "float32"
        )
    assert drawn.shape[-1] == 4 and not drawn[..., 2].any()  # No action is marked as random.
    drawn = drawn[..., -1]
    assert set(drawn.flat) == {1, 4} and np.mean(drawn == 4) == pytest.approx(0.9, abs=0.02)


@pytest.mark.quick
def test_the_rating_is_the_lead_at_which_the_points_are_expected():
    records = np.array([(1, 0, 0, 10**6, 0.5 * 10**6), (0, 0, 0, 0, 0)], RECORD)
    assert live_rating(records) == 0
    records[0] = 1, 0, 100, 1.1e6, 1e6  # Odds of ten to one are 400 points.
    assert live_rating(records) == pytest.approx(500, abs=0.1)


def test_the_pool_is_bounded_and_resumes_exactly(train):
    flags = NIM | {"self_play_pool_size": 3, "self_play_interval": 64}
    run = train(**flags, max_timestep=320)
    before, weights = pool_of(run), last_weights(run)["opponent_pool/0"]
    assert len(before) == 3 and before["number"].max() == 5
    assert (before["step"] == 64 * (before["number"] - 1)).all() and before["games"].any()
    train(
        **flags | {"self_play_interval": 10**6, "self_play_pool_share": 0},
        max_timestep=352,
        resume=True,
    )
    assert Checkpoints(RunFolder(run)).latest().global_step == 352
    assert np.array_equal(pool_of(run), before)
    assert np.array_equal(last_weights(run)["opponent_pool/0"], weights)
    fresh = train("fresh", **NIM, initialize_from=run, self_play_pool_size=2)
    assert pool_of(fresh)["number"].tolist() == [1, 0]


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


@pytest.mark.quick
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


@pytest.mark.quick
def test_a_search_goes_by_the_rating_and_may_keep_the_presets_choices(tmp_path):
    search = plan_search(NIM | {"log_dir": tmp_path}).search
    assert search.metric == "rating" and search.start["gae_lambda"] in search.space["gae_lambda"]


@pytest.mark.quick
def test_games_are_tallied_and_a_new_snapshot_replaces_the_one_that_wins_least():
    with Rig(**NIM, self_play_pool_size=2, self_play_interval=10) as rig:
        add_snapshot(rig, 0, [0, 0], games=10, points=2)
        add_snapshot(rig, 1, [0, 0], games=10, points=9)
        group, pool = WorkerGroup(rig.global_agent, rig.workers, None), rig.network.opponent_pool
        (keeper,) = group._hooks
    won, lost = {"win_rate": 1, "draw_rate": 0}, {"win_rate": 0, "draw_rate": 0}
    results = [(1, won), (1, lost), (7, won)]  # The pool has no snapshot 7.
    keeper.on_episodes([SimpleNamespace(snapshot=n, summary=result) for n, result in results])
    left = np.exp(-2 / 100)
    assert pool.records["games"] == pytest.approx([10 * left + 2, 10 * left])
    assert pool.records["points"] == pytest.approx([2 * left + 1, 9 * left])
    for rig.global_agent.global_step, numbers in [(9, [1, 2]), (10, [1, 3])]:
        keeper.before()
        assert pool.records["number"].tolist() == numbers
