"""Help, suggestions and advice lead to something that exists."""

import ast
import collections
import importlib.metadata
import re
import shlex
import sys

import pytest

from tests.support.rig import ROOT
from tfrl.cli.flags import all_commands
from tfrl.config.other_names import OTHER_NAMES
from tfrl.runs.settings.foreign_flags import flags_named, note_on_foreign_flags
from tfrl.system.installing import install_command

pytestmark = pytest.mark.quick

COMMANDS = {each.command: each for each in all_commands()}
FLAGS = {name for each in COMMANDS.values() for name in each.names}
NOT_SETTINGS = {"help", "helpfull", "helpshort", "version", "flagfile", "name", "noname", "flag"}
OF_OTHER_PROGRAMS = {"head", "logdir", "tf_xla_persistent_cache_directory"}
MODULES_OF_ONE_COMMAND = {
    "commands/browse.py": "browse",
    "commands/compare.py": "compare",
    "commands/export.py": "export",
    "exporting/check.py": "export",
    "commands/record.py": "record",
    "commands/test.py": "test",
    "commands/train.py": "train",
    "training/": "train",
    "commands/tuning/": "tune",
    "training/demonstrations/minari_writer.py": "record",
}
# These describe the run, or are advice for a later command.
MENTIONS = {"record": {"demonstrations"}, "test": {"validation_env_kwargs", "test_env_kwargs"}}


def texts(path):
    """The strings of a module, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (
        node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
    )
    return [node.value for node in constants if isinstance(node.value, str)]


def exists(flag, known):
    """A name that ends in _ is the start of several, or is completed when the message is made."""
    is_start = flag.endswith("_") and any(each.startswith(flag) for each in known)
    return is_start or bool({flag, flag.removeprefix("no")} & known)


def test_every_flag_and_command_that_a_message_names_exists():
    wrong = []
    for path in (ROOT / "tfrl").rglob("*.py"):
        module = path.relative_to(ROOT / "tfrl").as_posix()
        known = FLAGS
        for start, name in MODULES_OF_ONE_COMMAND.items():
            if module.startswith(start):
                known = COMMANDS[name].names.keys() | MENTIONS.get(name, set())
        for text in texts(path):
            named = set(flags_named(text)) - NOT_SETTINGS - OF_OTHER_PROGRAMS
            for name, arguments in re.findall(r"\btfrl ([a-z]+)((?: --\S+)+)", text):
                assert name in COMMANDS, text
                own = set(flags_named(arguments)) - NOT_SETTINGS
                wrong += [(module, x) for x in own if not exists(x, COMMANDS[name].names.keys())]
                named -= own
            wrong += [(module, each) for each in named if not exists(each, known)]
    assert wrong == []


def test_every_choice_that_a_message_names_exists():
    choices = collections.defaultdict(set)
    for setting in (each for command in COMMANDS.values() for each in command.settings):
        choices[setting.name].update(setting.choices)
    source = "".join(path.read_text() for path in (ROOT / "tfrl").rglob("*.py"))
    named = {pair for pair in re.findall(r"--(\w+)=(\w+)", source) if choices[pair[0]]}
    assert named and [(flag, value) for flag, value in named if value not in choices[flag]] == []


def test_advice_for_training_says_so_under_another_command(command):
    status, _, error = command(
        "record", rule="random", output="unwritten", env_type="tests.support.envs.exchange:listed"
    )
    assert status == 2 and "tfrl record takes no --environment_count" in error
    assert note_on_foreign_flags("Give --seed, since the run has --gamma=1.", "x", ["seed"]) == ""


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short(command, name):
    status, out, _ = command(name, "--help")
    assert status == 0 and out.count("\n") <= 50
    everything = command(name, "--help=all")[1]
    assert all(f"  --{each.name}" in everything for each in COMMANDS[name].settings)


def test_the_topics_and_words_that_help_offers_lead_to_flags(command):
    out = command("train", "--help")[1]
    words = set(re.findall(r"--help=([a-z-]+)", out))
    assert {"memory", "fine-tune"} <= words
    for word in words | {each.topic for each in COMMANDS["train"].settings}:
        assert "(default: " in command("train", f"--help={word}")[1]


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("train --help=lstm", "network_has_internal_state"),
        ("train --help=memory", "network_has_internal_state"),
        ("train --help=Fine-Tune", "initialize_from"),
        ("train --help finetune", "initialize_from"),
        ("train --help=optimizer", "learning_rate"),
        ("test --help=deterministic", "greedy"),
        ("--help=onnx", "format"),
    ],
)
def test_help_searches(command, arguments, flag):
    status, out, _ = command(*arguments.split())
    assert status == 0 and f"  --{flag}" in out and "--gamma" not in out


def test_a_search_without_result_says_how_to_go_on(command):
    status, _, error = command("train", "--help=zebra")
    assert status == 2 and "--help=all" in error


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("train --lr=1", "mean --learning_rate?"),
        ("train --n_envs=1", "mean --environment_count?"),
        ("train --total-timesteps=1", "mean --max_timestep?"),
        ("train --n_steps=1", "mean --batch_size or --n_step?"),
        ("train --eval_env_kwargs={}", "mean --validation_env_kwargs or --test_env_kwargs?"),
        ("train --env_kwargs_val={}", "mean --validation_env_kwargs or --test_env_kwargs?"),
        ("tune --eval-env=x", "mean --validation_env_kwargs or --test_env_kwargs?"),
        ("train --n_eval_episodes=1", "mean --validation_episode_count?"),
        ("test --eval_env_kwargs={}", "mean --env_kwargs?"),
        ("test --gamma=1", "belongs to tfrl train"),
    ],
)
def test_other_toolkits_names_get_the_right_suggestion(command, arguments, advice):
    status, _, error = command(*arguments.split())
    assert status == 2 and advice in error


def test_no_suggestion_would_train_on_held_out_data(command):
    assert "--env_kwargs" not in command("train", "--heldout_env_kwargs={}")[2]


def test_other_names_lead_to_flags():
    assert OTHER_NAMES.keys() <= FLAGS


def test_an_extra_is_installed_by_its_own_requirements(monkeypatch):
    declared = ["numpy>=2", 'a[b]>=1; extra == "onnx"', "c; extra == 'onnx'", 'd; extra == "ray"']
    monkeypatch.setattr(importlib.metadata, "requires", lambda _: declared)
    wanted = [sys.executable, "-m", "pip", "install", "a[b]>=1", "c"]
    assert shlex.split(install_command("onnx")) == wanted


def test_an_extra_of_a_checkout_that_is_not_installed_names_its_folder(monkeypatch):
    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "requires", missing)
    assert shlex.split(install_command("onnx"))[-1] == f"{ROOT}[onnx]"
