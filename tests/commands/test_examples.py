"""The examples that the docs point to."""

import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import tfrl
from tests.support.rig import QUICK, ROOT, rows
from tfrl.config.fields import flatten_config
from tfrl.runs.settings.resolve import resolve
from tfrl.system.imports import load_module

FEW_STEPS = {"epoch_count": 5, "minibatch_size": 256, "learning_rate": 5e-3}
FEW_STEPS |= {"show_episodes": "none", "compilation": "graph"}


@pytest.fixture
def learn(command, tmp_path):
    """Trains with few gradient steps for each batch, and gives the test's statistics."""

    def run(name="run", shown="none", **flags):
        flags = FEW_STEPS | flags
        flags["save_interval_step"] = flags["max_timestep"]
        status, _, error = command("train", log_dir=tmp_path / name, **flags)
        assert status == 0, error
        assert command("test", log_dir=tmp_path / name, show_episodes=shown)[0] == 0
        return rows(tmp_path / name / "test_statistics.log")[-1]

    return run


def test_the_inventory_trains_and_its_rule_beats_random_ordering(train):
    rule = "examples/rules.py:order_up_to"
    folder = train(env_type="examples/inventory.py:Inventory", max_timestep=16)
    tfrl.test(folder, {"episode_count": 8, "baselines": f"random,{rule}", "show_episodes": "none"})
    (result,) = rows(folder / "test_statistics.log")
    random, ruled = (
        result["extrinsic_reward"] - result["baselines"][name]["difference"]
        for name in ("random", rule)
    )
    assert ruled > 95 > random


def test_the_inventory_sells_what_it_has_and_pays_for_deliveries_and_stock():
    shop = load_module("examples/inventory.py", "env_type").Inventory()
    shop.reset(seed=0)
    shop.np_random = SimpleNamespace(poisson=lambda mean: mean)
    observation, reward, *_ = shop.step(np.array([3, 1, 0]))
    assert observation["stock"].tolist() == [6, 1, 0]
    assert reward == pytest.approx(3 * 1.0 + 2 * 0.8 - 2 * 1.0 - 7 * 0.15)
    assert shop.get_statistics() == {"demand_met": 5 / 6}
    assert shop.action_masks().sum(axis=1).tolist() == [3, 4, 4]


def test_tic_tac_toe_against_each_opponent(learn, command, tmp_path):
    game = "examples/tic_tac_toe.py:make"
    result = learn(env_type=game, max_timestep=20_000, shown="best")
    assert result["win_rate"] > 0.7
    for opponent in ("scripted", str(tmp_path / "run")):
        flags = {"env_kwargs": {"opponent": opponent}, "show_episodes": "none"}
        assert command("test", log_dir=tmp_path / "run", **flags)[0] == 0
        harder = rows(tmp_path / "run/test_statistics.log")[-1]
        assert harder["win_rate"] < result["win_rate"]
        assert harder["win_rate"] + harder["draw_rate"] + harder["loss_rate"] == pytest.approx(1)
    barely_trained = QUICK | {"env_type": game, "env_kwargs": {"opponent": opponent}}
    against_itself = learn("second", **barely_trained)
    assert against_itself["loss_rate"] > max(0.15, result["loss_rate"])


@pytest.mark.parametrize(
    ("first", "moves", "rate"),
    [
        ("agent", [8, 7, 5], "loss_rate"),
        ("opponent", [8, 7], "loss_rate"),
        ("agent", [8, 7, 6], "win_rate"),
    ],
)
def test_the_opponents_reward_counts_against_the_agent(first, moves, rate):
    game = load_module("examples/tic_tac_toe.py", "env_type").TicTacToe()
    env = tfrl.AgainstOpponent(game, lambda _, mask, generator: np.argmax(mask), first)
    env.reset(seed=0)
    *_, last = (env.step(move) for move in moves)
    assert last[1:3] == (1 if rate == "win_rate" else -1, True)
    assert env.get_statistics()[rate]


def test_a_graph_world_of_ones_own(learn, helpers_with_tensorflow):
    result = learn(
        env_type="examples/drift.py:Drift",
        max_timestep=40_000,
        shown="best",
    )
    assert result["success"] > 0.9


def test_a_network_of_ones_own(learn, helpers_with_tensorflow):
    network = "examples/gated_network.py:Gated"
    result = learn(
        env_type="CartPole-v1",
        network_configuration=network,
        max_timestep=15_000,
        max_episode_steps=100,
    )
    assert result["extrinsic_reward"] > 60


@pytest.mark.parametrize(("name", "lines"), [("custom_algorithm", 120), ("kl_penalty", 50)])
def test_the_examples_of_the_seams_are_short_and_use_only_public_names(name, lines):
    text = (ROOT / f"examples/{name}.py").read_text()
    assert len(text.splitlines()) < lines and "from tfrl" not in text and "._" not in text
    assert set(re.findall(r"\btfrl\.(\w+)", text)) <= set(tfrl.__all__)


def test_a_public_data_set(learn, tmp_path):
    load_module("examples/breast_cancer_csv.py", "env_type").write(tmp_path / "cancer.csv")
    result = learn(
        env_type="CsvClassification-v0",
        env_kwargs={"path": str(tmp_path / "cancer.csv")},
        max_timestep=40_000,
        shown="best",
    )
    assert result["episode_count"] == 113
    assert result["accuracy"] > 0.85 and result["f1"] > 0.85 and result["features_revealed"] < 30


def test_the_optuna_example_prunes_and_saves_its_winner(tmp_path, monkeypatch):
    real_results, real_train = [], tfrl.train

    def train_only_the_first(env, config, *, callback, isolate):
        """The others are scored by their learning rate."""
        if not real_results:
            real_results.append(real_train(env, config, callback=callback, isolate=isolate))
            return real_results[0]
        validations = (tfrl.Validation(step, config["learning_rate"], {}) for step in range(3))
        return SimpleNamespace(was_stopped=any(map(callback, validations)))

    monkeypatch.setattr(tfrl, "train", train_only_the_first)
    tune = runpy.run_path(ROOT / "examples/tune.py")["tune"]
    fixed = {name: value for name, value in QUICK.items() if name != "env_type"}
    study = tune("tests.support.envs.basic:Target", fixed, 12, tmp_path / "tuned.toml")
    assert study.trials[0].value == real_results[0].best_score
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    values = flatten_config(resolve({"preset": tmp_path / "tuned.toml"}).config)
    assert study.best_params.items() <= values.items()


def test_the_dryers_log_is_read_as_the_docs_say(command, tmp_path):
    runpy.run_path("examples/dryer.py")["write_log"](tmp_path / "dryer.csv", 2000)
    columns = {"action_columns": "FV103_Steam_OP", "reward_column": "KPI"}
    status, out, _ = command("check", demonstrations=tmp_path / "dryer.csv", **columns)
    assert status == 0 and "Gaps: 1" in out and "TI101_Temp_C has failed readings: 2" in out
    assert out.count("Observes") == 3 and "cannot tell" not in out
