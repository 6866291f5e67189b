"""Input as people save and type it, and sizes that cannot fit in memory."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tfrl
from examples.tic_tac_toe import TicTacToe
from tests.support.rig import QUICK, TINY, made_up_run
from tfrl.cli import flags as declared
from tfrl.config.fields import parse_values, settings_of, whole_number
from tfrl.environment.probe import describe
from tfrl.runs.opening import plan_run
from tfrl.runs.settings import memory
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

FLAGS = "# réglages\n\n  --seed=3  \n\t# more\n// more\n--log_dir=été 1\n--nouse_GAE"


def parse(*arguments):
    return parse_values(TrainConfig, declared.train_flags().parse(arguments))


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "Zoë Müller"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def read(home):
    def run(text, encoding="utf-8"):
        (home / "my flags").write_bytes(text.encode(encoding))
        return parse("--flagfile=~/my flags")

    return run


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", f"utf-{n}") for n in (8, "16le", "16be"))]
)
def test_flag_files_as_editors_save_them(read, mark, encoding, newline):
    wanted = {"seed": 3, "log_dir": "été 1", "use_GAE": False}
    assert read(mark + FLAGS.replace("\n", newline), encoding) == wanted


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("--seed 3", "seed", 3),
        ("--seed = 3 #why", "seed", 3),
        ("--seed\n3", "seed", 3),
        ("-seed=3 \\", "seed", 3),
        ("--use_GAE false", "use_GAE", False),
        ("--nouse_GAE  # why", "use_GAE", False),
        ("--optimizer=sgd  # why", "optimizer", "sgd"),
        ("--best_metric\n-steps", "best_metric", "-steps"),
        ("--log_dir my run", "log_dir", "my run"),
        ("--log_dir=Zoë's run #2", "log_dir", "Zoë's run #2"),
        ('--log_dir="C:\\my runs\\"  # why', "log_dir", "C:\\my runs\\"),
        ('"--log_dir=my run"', "log_dir", "my run"),
        ("""--env_kwargs='{"a": 1}'""", "env_kwargs", {"a": 1}),
        ('--env_kwargs "{\\"a\\": 1}"', "env_kwargs", {"a": 1}),
        ('--env_kwargs={"a": "b # --seed"} # why', "env_kwargs", {"a": "b # --seed"}),
        ("""--env_kwargs='{"a": "it's"}'""", "env_kwargs", {"a": "it's"}),
    ],
)
def test_lines_of_a_flag_file(read, text, name, value):
    assert read(text) == {name: value}


@pytest.mark.parametrize(
    ("text", "encoding", "advice"),
    [
        ("\n--log_dir=a --seed=1", "utf-8", "line 2: put --seed on a line of its own"),
        ('--log_dir="a" --preset="b"', "utf-8", "put --preset on a line of its own"),
        ("--log_dir=logs/a  # first try", "utf-8", "Put the name in quotes"),
        ("--log_dir\n--seed=1", "utf-8", "line 1: --log_dir has no value"),
        ("--env_kwargs='{\n}'", "utf-8", "line 1: the quote is not closed"),
        ("--nouse_GAE=true", "utf-8", "--name or --noname"),
        ("--sead 1", "utf-8", "Did you mean --seed?"),
        ("--flagfile=~nobody_here", "utf-8", "cannot be read"),
        ("--seed=1", "utf-16le", "Save it as UTF-8"),
    ],
)
def test_a_bad_flag_file_gets_one_line(read, text, encoding, advice):
    with pytest.raises(UserError) as caught:
        read(text, encoding)
    assert advice in str(caught.value) and "\n" not in str(caught.value)


def test_nested_flag_files_and_the_last_flag_wins(read, home):
    (home / "base").write_text("--seed=1\n--gamma=0.5\n--alpha_decay\n--flagfile=~/my flags")
    found = read("--gamma=0\n  --flagfile base\n--seed=2\n--alpha_decay=AUTO")
    assert found == {"seed": 2, "gamma": 0.5, "learning_rate_decay": None}


def test_a_flag_file_names_an_accented_path_in_an_ascii_locale(tmp_path):
    (tmp_path / "é.toml").write_text("seed = 7")
    (tmp_path / "flags").write_text(f"--preset={tmp_path}/é.toml", "utf-8")
    script = """import sys
from tfrl.cli.flags import train_flags
from tfrl.runs.settings.resolve import resolve
print(resolve(train_flags().parse(sys.argv[1:])).config.run.seed)"""
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = [sys.executable, "-c", script, f"--flagfile={tmp_path}/flags"]
    assert subprocess.check_output(arguments, env=plain, text=True) == "7\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_presets_and_flag_files_take_the_same_encodings(read, home, encoding):
    (home / "mine.toml").write_text('env_kwargs = {name = "été"}', encoding)
    config = resolve({"preset": "~/mine.toml", "env_type": "CartPole-v1"}).config
    assert config.environment.env_kwargs == {"name": "été"}
    assert read("--log_dir=été", encoding) == {"log_dir": "été"}


@pytest.mark.parametrize("flag", ["flagfile", "preset"])
def test_a_bad_byte_in_a_settings_file_is_named_with_its_line(home, flag):
    (home / "mine.toml").write_bytes("# été\r\n".encode() + b"# \xff\r\n")
    with pytest.raises(UserError, match=r"line 2: the byte 0xff is not UTF-8\. Save it as UTF-8"):
        resolve(declared.train_flags().parse([f"--{flag}=~/mine.toml"]))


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


@pytest.fixture
def check(monkeypatch):
    """As on a machine with 8 GB and no GPU."""
    monkeypatch.setattr(memory, "machine_memory", lambda: 8e9)

    def run(**flags):
        config = resolve(TINY | {"device": "cpu"} | flags).config
        memory.check_before_probing(config)
        memory.check_fits_memory(config, describe(config.environment, "float32"))

    return run


@pytest.mark.parametrize(
    ("sizes", "others"),
    [
        *(
            ({name: size}, {})
            for name in ("environment_count", "batch_size", "big_batch_size", "epoch_count")
            for size in ("1e10", "1e18")
        ),
        ({"batch_size": "1e300"}, {}),
        ({"frame_stack": "1e30"}, {}),
        ({"action_repeat": "1e12"}, {}),
        ({"frame_stack": "1e7"}, {"hidden_sizes": "auto"}),
        ({"hidden_sizes": "1e5,1e5"}, {}),
        ({"recurrent_size": "1e12"}, {"network_has_internal_state": True, "replay_mean": 1}),
        ({"intrinsic_size": "1e5"}, {"intrinsic_reward": True}),
        ({"training_state_size": "1e6"}, {"intrinsic_reward": True}),
        ({"validation_episode_count": "1e9"}, {}),
        ({"episode_count": "1e9"}, {"test_after_saving": True}),
        ({"environment_count": "1e5", "batch_size": "1e5"}, {}),
        ({"hidden_sizes": "1e5,1e5", "epoch_count": "1e15"}, {}),
        ({"thread_count": 200, "hidden_sizes": "3000,3000"}, {"environment_count": 200}),
    ],
)
def test_sizes_that_cannot_fit_are_named(check, sizes, others):
    with pytest.raises(UserError, match=r"at least .* GB, and this machine has 8\.0 GB") as caught:
        check(**sizes, **others)
    named = {word[2:].partition("=")[0] for word in str(caught.value).split() if "--" in word}
    assert named == set(sizes)


def test_large_sizes_that_fit_or_are_idle_pass(check):
    check(environment_count=4096, batch_size=1024, hidden_sizes="64,64", frame_stack=100)
    check(hidden_sizes="4096,4096", max_timestep="1e30", minibatch_size="1e12")
    check(
        recurrent_size="1e9", intrinsic_size="1e9", replay_buffer_size="1e12", episode_count="1e12"
    )


def test_tests_that_cannot_fit_are_refused(check):
    memory.check_test_fits(10**6, 10**12, 4)
    with pytest.raises(UserError, match="--episode_count=1000000000 would"):
        memory.check_test_fits(10**9, 2, None)
    with pytest.raises(UserError, match="--thread_count"):
        memory.check_test_fits(100, 10**12, None)


def test_the_command_refuses_before_it_writes(command, tmp_path):
    status, _, error = command("train", log_dir=tmp_path / "run", batch_size="1e13")
    assert status == 2 and "--batch_size" in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


PICTURE = {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [45, 70, 3]}}


@pytest.mark.parametrize(
    "flags",
    [
        {"env_type": "FrozenLake-v1", "frame_stack": 3},
        {"network_has_internal_state": True, "recurrent_cell": "gru"},
        {"intrinsic_reward": True, "training_state_size": 4},
        *(PICTURE | {"network_configuration": n} for n in ("small_cnn", "nature_cnn", "impala")),
    ],
)
def test_the_count_of_weights_is_a_close_lower_bound(flags):
    config = resolve(TINY | {"hidden_sizes": "256,32"} | flags).config
    spec = describe(config.environment, "float32")
    real = sum(np.prod(each.shape) for each in config.agent.make_network(spec).variables.values())
    counted = memory.weight_count(config, spec)
    assert 0.6 * real < counted <= real  # Kernels of convolutions are left out.
