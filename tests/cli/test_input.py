"""Values and paths as people type them."""

import json

import pytest

import tfrl
from examples.tic_tac_toe import TicTacToe
from tests.support.rig import QUICK, made_up_run
from tfrl.cli import flags as declared
from tfrl.config.fields import parse_values, settings_of, whole_number
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.schema import TrainConfig

pytestmark = pytest.mark.quick


def parse(*arguments):
    return parse_values(TrainConfig, declared.train_flags().parse(arguments))


def test_json_values_with_a_mark_and_crlf():
    found = parse('--env_kwargs=\ufeff{\r\n"a": 1\r\n}\r', "--repeat_filler=\ufeff0\r")
    assert found == {"env_kwargs": {"a": 1}, "repeat_filler": "0"}


def test_whole_numbers():
    assert {whole_number(each) for each in ("1e6", "1E+6", "1_000_000", "1000000.0\r")} == {10**6}
    assert {whole_number(each) for each in ("", "1.5", "nan", "1e999", "1,000", "best")} == {None}
    assert parse(f"--max_timestep={2**53 + 1}") == {"max_timestep": 2**53 + 1}


def test_every_choice_takes_any_case_and_users_names_keep_theirs():
    words = [(n, c) for n, each in settings_of(TrainConfig).items() for c in each.choices]
    words += [("optimizer", "adamw"), ("network_configuration", "mlp"), ("device", "gpu:0")]
    words += [("preset", "none"), ("preset", "cartpole")]
    words += [("extrinsic_reward_manipulator", each) for each in ("clip", "scale:0.1")]
    for name, word in words:
        assert parse(f"--{name}={word.upper()}") in ({name: word}, {name: (word,)})
    for name in ("optimizer", "network_configuration", "extrinsic_reward_manipulator", "preset"):
        assert parse(f"--{name}=My.py:Own") == {name: "My.py:Own"}
    assert parse("--greedy=No", "--n_step=Auto") == {"greedy": False, "n_step": None}
    assert declared.test_flags().parse(["--log_dir=AUTO"]) == {"log_dir": "auto"}
    game = tfrl.AgainstOpponent(TicTacToe(), "Random", first="Opponent")
    assert game.reset(seed=1)[0].any()


def test_a_run_among_awkward_paths_resumes_in_another_case(command, home):
    (home / "mes données.csv").write_text("x,kind\n" + "1,a\n2,b\n" * 10)
    (home / "mon réglage.toml").write_text("gamma = 0.5")
    (home / "mon monde.py").write_text(
        "from tfrl.worlds.csv_classification import CsvClassification as World"
    )
    flags = QUICK | {
        "log_dir": "~/essai n° 1",
        "preset": "~/mon réglage.toml",
        "env_type": "~/mon monde.py:World",
        "env_kwargs": {"path": "~/mes données.csv"},
    }
    assert command("train", **flags)[0] == 0
    path = home / "essai n° 1/config.json"
    stored = json.loads(path.read_text())
    stored["config"] |= {"optimizer": "ADAM", "device": "Auto"}
    path.write_bytes(json.dumps(stored, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    resolved = plan_run(flags | {"optimizer": "Adam", "device": "auto"})[1]
    assert "flags" not in resolved.origins.values()


def test_compare_and_browse_among_awkward_paths(command, home):
    made_up_run(home / "essai é")
    assert command("compare", "~/essai é", output="~/à voir", figure_format="SVG")[0] == 0
    assert (home / "à voir/comparison.svg").exists()
    assert "holds no run" in command("compare", "~nobody_here")[2]
    assert "is not a folder" in command("browse", "~nobody_here")[2]
