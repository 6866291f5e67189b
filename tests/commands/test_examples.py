"""The examples that the docs point to, and the installed package."""

import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import tfrl
from tests.support.rig import ROOT, rows, users_variables
from tfrl.system.imports import load_module


@pytest.fixture
def learn(command, tmp_path):
    """Trains with the real defaults, bar XLA's compiling, and gives the test's statistics."""

    def run(name="run", shown="best", **flags):
        flags = {
            "log_dir": tmp_path / name,
            "show_episodes": "none",
            "compilation": "graph",
        } | flags
        status, _, error = command("train", **flags)
        assert status == 0, error
        assert command("test", log_dir=tmp_path / name, show_episodes=shown)[0] == 0
        return rows(tmp_path / name / "test_statistics.log")[-1]

    return run


def test_inventory_beats_random_ordering(learn):
    result = learn(
        env_type="examples/inventory.py:Inventory", max_timestep=30_000, learning_rate=1e-3
    )
    assert result["extrinsic_reward"] > 95 and result["demand_met"] > 0.7


def test_tic_tac_toe_against_each_opponent(learn, command, tmp_path):
    game = "examples/tic_tac_toe.py:make"
    result = learn(env_type=game, max_timestep=20_000, learning_rate=2e-3)
    assert result["win_rate"] > 0.7
    for opponent in ("scripted", str(tmp_path / "run")):
        flags = {"env_kwargs": {"opponent": opponent}, "show_episodes": "none"}
        assert command("test", log_dir=tmp_path / "run", **flags)[0] == 0
        harder = rows(tmp_path / "run/test_statistics.log")[-1]
        assert harder["win_rate"] < result["win_rate"]
        assert harder["win_rate"] + harder["draw_rate"] + harder["loss_rate"] == pytest.approx(1)
    against_itself = learn(
        "second", "none", env_type=game, env_kwargs={"opponent": opponent}, max_timestep=1000
    )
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


def test_a_graph_world_of_ones_own(learn):
    result = learn(
        env_type="examples/drift.py:Drift",
        max_timestep=40_000,
        learning_rate=1e-3,
        compilation="xla",
    )
    assert result["success"] > 0.9


def test_a_network_of_ones_own(learn):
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
    )
    assert result["episode_count"] == 113
    assert result["accuracy"] > 0.85 and result["f1"] > 0.85 and result["features_revealed"] < 30


def test_the_wheel_holds_the_package_alone_and_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "tfrl", source / "tfrl")
    for path in (*ROOT.glob("*.py"), ROOT / "pyproject.toml", ROOT / "README.md"):
        shutil.copy(path, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"tfrl"}
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        wheel,
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(source)
    run = {
        "cwd": tmp_path,
        "env": users_variables() | {"PYTHONPATH": str(site)},
        "capture_output": True,
        "text": True,
    }
    where = subprocess.run([sys.executable, "-c", "import tfrl; print(tfrl.__file__)"], **run)
    assert where.stdout.startswith(str(site))
    for name in ("custom_algorithm.py", "kl_penalty.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    flags = ["--algorithm=custom_algorithm.py:AdvantageWeighted", "--env_type=CartPole-v1"]
    flags += ["--loss_terms=kl_penalty.py:KlPenalty", "--max_timestep=12000"]
    trained = subprocess.run([site / "bin/tfrl", "train", *flags], **run)
    assert (trained.returncode, trained.stderr) == (0, "") and "preset cartpole" in trained.stdout
    last = rows(next(tmp_path.glob("logs/*/metrics.jsonl")))[-1]
    assert last["kl_penalty_loss"] > 0 and last["validation_extrinsic_reward"] > 60
    assert list(tmp_path.glob("logs/*/episodes/*/episode.gif"))
    assert list(tmp_path.glob("logs/*/index.html"))
