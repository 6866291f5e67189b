"""What earlier releases stored is read as today's format, and is left as it is on disk."""

import json
import shutil
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.rig import ROOT, made_up_run, write_rows
from tfrl.config.fields import flatten_config
from tfrl.report.run_page import is_on_environment
from tfrl.report.run_page import tests_of as lines_of_tests
from tfrl.runs.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from tfrl.runs.config_file import read_stored
from tfrl.runs.episode_folders import read_summary
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import state_settings
from tfrl.runs.migrations import former_defaults, migrated, migrated_wandb_notes
from tfrl.runs.search_file import Search, read_search, write_search
from tfrl.runs.spaces_file import read_spaces, stored_fingerprint
from tfrl.system.errors import UserError
from tfrl.system.imports import load_object

pytestmark = pytest.mark.quick

STORED = ROOT / "tests/runs/stored"
FORMER_MAZE, MAZE = "tfrl.environment.worlds.maze:KeyDoorMaze", "tfrl.worlds.maze:KeyDoorMaze"


def stored(name):
    return RunFolder(STORED / name)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_reading_changes_no_file(tmp_path):
    for each in STORED.iterdir():
        folder = RunFolder(shutil.copytree(each, tmp_path / each.name))
        read_spaces(folder).spec(read_stored(folder).located())
        assert Checkpoints(folder).latest(with_replay=True) and lines_of_tests(folder)
    files = {path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {path.relative_to(STORED) for path in STORED.rglob("*") if path.is_file()}
    assert all((tmp_path / each).read_bytes() == (STORED / each).read_bytes() for each in files)


def test_a_config_of_format_1_gets_the_behaviour_and_the_entries_that_it_lacks():
    run = read_stored(stored("format_1_grid"))
    earlier = {"strict_contract": False, "strict_tables": False, "held_out_share": 0}
    earlier |= {"advantage_scale": "minibatch", "test_env_kwargs": None}
    assert earlier.items() <= flatten_config(run.config).items()
    assert (run.code, run.working_folder, run.changes) == ({}, "", [])
    assert ROOT in run.starts


@pytest.mark.parametrize(
    ("flags", "name", "earlier"),
    [
        ({"max_episode_steps": 40}, "lift_step_limits", False),
        ({"env_type": "ale_py:Pong-v4"}, "atari_preprocessing", False),
        ({"env_type": "CsvClassification-v0"}, "drop_unlabelled_rows", False),
        ({"critic_normalization": "hyperspherical"}, "unbounded_q", False),
        ({"auxiliary_tasks": ["value_replay"]}, "value_replay_huber_delta", 1.0),
        ({"validation_env_kwargs": {"wage": 2}}, "test_env_kwargs", {"wage": 2}),
    ],
)
def test_a_new_flag_takes_its_earlier_behaviour_only_where_that_differs(flags, name, earlier):
    assert migrated(flags)[name] == earlier
    assert migrated(flags | {name: "stored"})[name] == "stored"
    assert migrated({"env_type": "CartPole-v1"}).get(name) is None


@pytest.mark.parametrize(
    "name",
    [
        "maze:KeyDoorMaze",
        "rooms:Rooms",
        "foraging:Foraging",
        "reach:PointReach",
        "hidden_velocity:CartPoleHiddenVelocity",
        "csv_classification:CsvClassification",
        "tabular_graph:MazeWorld",
        "tabular_graph:RoomsWorld",
        "foraging_graph:ForagingWorld",
        "classic_control:CartPole",
    ],
)
def test_a_world_that_was_named_by_its_former_module_is_found(name):
    env_type = migrated({"env_type": f"tfrl.environment.worlds.{name}"})["env_type"]
    assert load_object(env_type, "env_type").__name__ == name.partition(":")[2]


def test_the_move_of_its_world_neither_edits_a_run_nor_estranges_its_tests(tmp_path):
    folder = RunFolder(made_up_run(tmp_path / "run", env_type=FORMER_MAZE))
    edit_json(folder.config, lambda each: each.update(code={FORMER_MAZE: "1a", "mine.py:f": "2b"}))
    line = {"global_step": 1, "extrinsic_reward": 0, "settings": {"env_type": FORMER_MAZE}}
    write_rows(folder.test_statistics, [line])
    write_rows(tmp_path / "episode.json", [{"summary": line}])
    run = read_stored(folder)
    assert (run.config.environment.env_type, run.code) == (MAZE, {"mine.py:f": "2b"})
    assert is_on_environment(*lines_of_tests(folder), run.config.evaluated_environment)
    assert read_summary(tmp_path)["settings"] == {"env_type": MAZE}


def test_spaces_of_format_1_are_those_of_one_agent_with_one_reward():
    folder = stored("format_1_grid")
    spaces = read_spaces(folder)
    assert (spaces.reward_shape, spaces.agent_count, spaces.masks_force_bits) == ((), 1, True)
    assert stored_fingerprint(folder) == ""


@pytest.mark.parametrize(
    ("name", "step", "replay_file"),
    [("format_1_grid", 64, None), ("format_1_replay", 96, "replay_000000096.npz")],
)
def test_a_checkpoint_of_format_1_has_todays_counters(name, step, replay_file):
    checkpoint = Checkpoints(stored(name)).latest()
    assert (checkpoint.state, checkpoint.replay_file) == ({}, replay_file)
    assert checkpoint.collected_step == checkpoint.progress["judged_step"] == step
    assert checkpoint.progress["largest_reward"] == 1e-3


def test_a_best_checkpoint_without_its_returns_has_none(tmp_path):
    checkpoints = Checkpoints(RunFolder(tmp_path))
    checkpoints.save_best(Checkpoint(8, 1, {}, {"best_score": 2.0, "collected_step": 9}))
    assert checkpoints.best().progress["best_returns"] == []
    assert checkpoints.best().collected_step == 9


@pytest.mark.parametrize("name", ["format_2_hindsight", "format_2_ensemble", "format_2_game"])
def test_a_stored_loop_state_names_every_setting_that_shapes_it(name):
    shape = Checkpoints(stored(name)).latest().state["shape"]
    assert shape == state_settings(read_stored(stored(name)).config)


@pytest.mark.parametrize(
    ("name", "returns"), [("format_1_replay", (0, 1)), ("format_1_grid", (None, 8))]
)
def test_only_a_run_that_replayed_keeps_its_short_returns(name, returns):
    replay = read_stored(stored(name)).config.replay
    assert (replay.replay_lookahead, replay.replay_trace_limit) == returns


@pytest.mark.parametrize(("curiosity", "priority"), [([0, 0], [2, 3]), ([0, 7], [0, 7])])
def test_waiting_steps_get_a_priority_for_their_curiosity(tmp_path, curiosity, priority):
    state = Checkpoints(stored("format_2_ensemble")).latest().state
    waiting = next(filter(None, state["team"]["workers"][0]["composer"]["waiting"]))
    steps = waiting.steps._replace(target=np.array([3.0, 1.0]), value=np.array([1.0, 4.0]))
    former = namedtuple("WaitingRows", "steps next_observation curiosity")
    state = {"rows": [former(steps, {}, np.array(curiosity, float))]}
    path = Checkpoints(RunFolder(tmp_path)).save(Checkpoint(8, 1, {}, {}, state), keep=1)
    assert_array_equal(read_checkpoint(path).state["rows"][0].priority, priority)


def test_a_search_from_before_validations_chose_says_so(tmp_path):
    write_search(tmp_path, Search({"env_type": FORMER_MAZE}, {}, {}, {}, "", fingerprint="3c"))
    assert not read_search(tmp_path).chose_by_tests
    edit_json(tmp_path / "search.json", lambda x: (x.pop("chose_by_tests"), x.pop("fingerprint")))
    search = read_search(tmp_path)
    assert (search.chose_by_tests, search.fingerprint) == (True, "")
    assert search.untuned == {"env_type": MAZE}


def test_a_searchs_former_defaults_are_what_only_its_trials_had():
    trained = {"gamma": 0.9, "hidden_sizes": (8,), "learning_rate": 0.1}
    planned = {"gamma": 0.9, "hidden_sizes": (64,), "learning_rate": 0.2}
    assert former_defaults(trained, planned, {"learning_rate"}) == {"hidden_sizes": [8]}


@pytest.mark.parametrize(
    ("notes", "step", "exit_code"), [({}, 16, None), ({}, 32, 0), ({"exit_code": 1}, 32, 1)]
)
def test_a_tracked_run_without_an_exit_code_is_judged_by_its_steps(
    tmp_path, notes, step, exit_code
):
    write_rows(tmp_path / "metrics.jsonl", [{"global_step": step}])
    assert migrated_wandb_notes(notes, tmp_path / "metrics.jsonl", 32) == {"exit_code": exit_code}


def test_a_newer_format_is_refused_by_the_files_name(tmp_path):
    folder = RunFolder(tmp_path)
    folder.config.write_text('{"format_version": 99}')
    with pytest.raises(UserError, match=r"config\.json has format 99"):
        read_stored(folder)
    np.savez(tmp_path / "step.npz", header=json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match=r"step\.npz has format 99"):
        read_checkpoint(tmp_path / "step.npz")
