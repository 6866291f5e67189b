"""Flag files and presets as people save them."""

import os
import subprocess
import sys

import pytest

from tfrl.cli import flags as declared
from tfrl.config.fields import parse_values
from tfrl.runs.settings.resolve import resolve
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick

FLAGS = "# réglages\n\n  --seed=3  \n\t# more\n// more\n--log_dir=été 1\n--nouse_GAE"


def parse(*arguments):
    return parse_values(TrainConfig, declared.train_flags().parse(arguments))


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
        ("--log_dir=run #2", "log_dir", "run #2"),
        ("--log_dir=Zoë's  run", "log_dir", "Zoë's  run"),
        ("--env_type=mine.py:make  # why", "env_type", "mine.py:make"),
        ("--log_dir='Bob's runs'", "log_dir", "Bob's runs"),
        ('--log_dir="C:\\my runs\\"  # why', "log_dir", "C:\\my runs\\"),
        ('--env_kwargs="{"size": 8}"', "env_kwargs", {"size": 8}),
        (r'--env_kwargs="{\"a\": \"C:\\data\"}"', "env_kwargs", {"a": "C:\\data"}),
        ("--algorithm=sac #fast", "algorithm", "sac"),
        ("--max_timestep\n1000 # why", "max_timestep", 1000),
        ("--log_dir=run#2", "log_dir", "run#2"),
        ("--log_dir=\"Zoë's run # 2\"  # it's new", "log_dir", "Zoë's run # 2"),
        ("--log_dir=my\\runs", "log_dir", "my\\runs"),
        ("--log_dir='$HOME/a  b'", "log_dir", "$HOME/a  b"),
        ('--log_dir="C:\\my runs"  # why', "log_dir", "C:\\my runs"),
        ('--env_kwargs={"a": {"b": "} # c"}}', "env_kwargs", {"a": {"b": "} # c"}}),
        ('--env_kwargs={"a": 1}  # not {"a": 2}', "env_kwargs", {"a": 1}),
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
        ("--flagfile", "utf-8", "line 1: --flagfile has no value"),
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


def test_the_command_lines_flagfile_needs_a_path():
    with pytest.raises(UserError, match="--flagfile needs a path"):
        parse("--flagfile")


def test_a_folder_that_exists_keeps_what_looks_like_a_comment(read, home):
    (home / "try # 2").mkdir()
    assert read("--log_dir=~/try # 2") == {"log_dir": "~/try # 2"}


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


def test_a_flag_file_takes_aliases_and_the_command_line_overrides_it(home):
    (home / "flags").write_text("--alpha=0.5\n--lambd=0.25\n--beta=1\n--max_timestep=1e6\n")
    assert parse("--flagfile", "~/flags", "--beta", "2") == {
        "learning_rate": 0.5,
        "gae_lambda": 0.25,
        "entropy_coefficient": 2,
        "max_timestep": 1_000_000,
    }


def test_operands_come_from_a_file_but_nothing_after_two_dashes_is_expanded(home):
    (home / "runs").write_text('first run\n"second run"  # The better one.\n')
    given = declared.compare_flags().parse(["--flagfile=~/runs", "--", "--flagfile=x"])
    assert given == {declared.OPERANDS: ["first run", "second run", "--flagfile=x"]}
