"""A run that is cut short, and its checkpoints."""

import json
import shutil
import signal
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrl
from tests.support.q_values import SMALL_UPDATES
from tests.support.rig import QUICK, rows, training_episodes
from tfrl.runs.checkpoints import Checkpoints, DamagedCheckpoint, read_checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.system import imports
from tfrl.system.errors import UserError
from tfrl.system.files import drop_last_rows
from tfrl.training.checkpoint_manager import CheckpointManager
from tfrl.training.monitor import Monitor
from tfrl.training.worker_group import WorkerGroup

ON_GRAPH = QUICK | {
    "env_type": "CartPole-v1",
    "max_episode_steps": 11,
    "batch_size": 4,
    "max_timestep": 96,
    "save_interval_step": 32,
    "learning_rate_schedule": "linear",
}
EVERYTHING = {
    "thread_count": 2,
    "big_batch_size": 4,
    "intrinsic_reward": True,
    "network_has_internal_state": True,
    "recurrent_size": 4,
    "replay_mean": 1.7,
    "replay_sequence_length": 3,
    "replay_buffer_size": 50,
    "replay_priority": "value_error",
    "replay_admits_by_priority": True,
    "replay_only_best_batches": True,
    "replay_draws_per_episode": 3,
    "auxiliary_tasks": "value_replay",
    "auxiliary_batch_size": 6,
    "intrinsic_size": 8,
    "history_input": True,
}
OFF_POLICY = {
    "env_type": "Pendulum-v1",
    "algorithm": "td3",
    "replay_start": 16,
    "minibatch_count": 1,
    "action_noise": "ornstein_uhlenbeck",
    "action_noise_decay": 0.5,
}
WHOLE_EPISODES = {"use_GAE": False, "episode_return": True}


class Killed(BaseException):
    """Nothing is saved on its way out."""


def after(monkeypatch, owner, method, calls, event):
    """Calls `event` with the object, after the method's n-th call."""
    original, count = getattr(owner, method), iter(range(1, 10**6))

    def counted(self, *arguments, **named):
        result = original(self, *arguments, **named)
        if next(count) == calls:
            event(self)
        return result

    monkeypatch.setattr(owner, method, counted)


def kill(_):
    raise Killed


def interrupt(_):
    signal.raise_signal(signal.SIGTERM)


MID_RUN = WorkerGroup, "update", 5, interrupt


def outcome(folder):
    arrays = {}
    for path in sorted(folder.glob("checkpoints/*.npz"))[-1:] + list(
        folder.glob("checkpoints/best*")
    ):
        arrays |= {(path.name, k): v for k, v in read_checkpoint(path).weights.items()}
    for path in sorted(folder.glob("checkpoints/replay_*"))[-1:]:
        arrays |= dict(np.load(path))
    validations = [
        (row["global_step"], row["validation_value"], row.get("value"), row["episode_count"])
        for row in rows(folder / "metrics.jsonl")
        if "validation_value" in row
    ]
    return arrays, training_episodes(folder), validations


@pytest.mark.parametrize(
    ("flags", "stops"),
    [
        (
            EVERYTHING,
            [
                (Monitor, "on_rollout", 2, interrupt),  # During the warm-up.
                (WorkerGroup, "receive", 3, interrupt),  # With half a big batch.
                (WorkerGroup, "update", 1, interrupt),  # Before its replayed updates.
                (Checkpoints, "save", 1, kill),  # Before the validation.
                (Checkpoints, "save_replay", 1, kill),  # Inside a save.
            ],
        ),
        (
            WHOLE_EPISODES,
            [(WorkerGroup, "update", 2, interrupt), (CheckpointManager, "validate", 2, kill)],
        ),
        (
            OFF_POLICY,
            [(WorkerGroup, "update", 1, interrupt), (WorkerGroup, "update", 3, interrupt)],
        ),
        (SMALL_UPDATES | {"algorithm": "sac", "env_type": "Pendulum-v1"}, [MID_RUN]),
        (SMALL_UPDATES | {"algorithm": "dqn", "epsilon_decay_steps": 90}, [MID_RUN]),
    ],
    ids=["everything", "whole episodes", "td3", "sac", "dqn"],
)
def test_a_broken_run_ends_bit_for_bit_like_the_unbroken(
    train, command, tmp_path, monkeypatch, flags, stops
):
    flags = ON_GRAPH | flags
    expected = outcome(train("unbroken", **flags))
    for stop in stops:
        with monkeypatch.context() as patch:
            after(patch, *stop)
            try:
                assert command("train", log_dir=tmp_path / "broken", **flags)[0] == 130
            except Killed:
                assert stop[-1] is kill
    found = outcome(train("broken", **flags))
    assert "Resuming" in train.output and found[1:] == expected[1:]
    assert found[0].keys() == expected[0].keys()
    for name, values in expected[0].items():
        assert_array_equal(found[0][name], values, str(name))


@pytest.mark.quick
def test_python_environments_restart_their_episodes_and_the_rest_goes_on(
    train, command, tmp_path, monkeypatch
):
    flags = QUICK | {
        "env_type": "tests.support.envs.basic:Counter",
        "env_kwargs": {"limit": 5},
        "batch_size": 4,
    }
    flags |= {"environment_count": 1, "big_batch_size": 2, "replay_mean": 1e-9}
    with monkeypatch.context() as patch:
        after(patch, WorkerGroup, "receive", 3, interrupt)
        command("train", log_dir=tmp_path / "run", **flags)
    folder = train(**flags)
    episodes = training_episodes(folder)
    assert [each["step"] for each in episodes] == [5] * 6
    assert len({each["seed"] for each in episodes}) == 6
    stored = np.load(folder / "checkpoints/replay_000000032.npz")
    assert stored["trajectory/length"].tolist() == [5, 5, 2, 5, 5, 5, 5]
    assert len(set(stored["trajectory/episode"])) == 7


def test_a_changed_batch_shape_starts_the_episodes_afresh(train):
    train(**ON_GRAPH | {"max_timestep": 8})
    train(**ON_GRAPH | {"max_timestep": 9, "environment_count": 3, "resume": True})
    assert "afresh, since environment_count" in train.output


def test_ctrl_c_in_python_saves_before_it_arrives(tmp_path, monkeypatch):
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs start with it ignored.
    after(monkeypatch, WorkerGroup, "update", 1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tfrl.train(config=QUICK | {"log_dir": tmp_path})
    assert Checkpoints(RunFolder(tmp_path)).latest().state["team"]["awaits_review"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.quick
def test_no_flipped_byte_passes_unnoticed(train, tmp_path):
    path = train() / "checkpoints/step_000000032.npz"
    good, whole, refused = read_checkpoint(path), path.read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            read = read_checkpoint(path)
        except DamagedCheckpoint:
            refused += 1
            continue
        assert read.progress == good.progress
        assert all(np.array_equal(read.weights[k], v) for k, v in good.weights.items())
    assert refused > 150


@pytest.mark.parametrize("kind", ["step", "replay"])
def test_resuming_passes_over_a_damaged_file_and_keeps_it(train, kind):
    flags = {"replay_mean": 1, "save_interval_step": 16}
    path = train(**flags) / f"checkpoints/{kind}_000000032.npz"
    path.write_bytes(path.read_bytes()[:-9])
    folder = train(**flags, max_timestep=48, resume=True)
    assert train.output.count(f"{path} is damaged") == 1 and "at step 16" in train.output
    assert path.with_suffix(".damaged").exists() and Checkpoints(RunFolder(folder)).steps() == [
        16,
        32,
        48,
    ]
    steps = [row["global_step"] for row in rows(folder / "metrics.jsonl")]
    assert steps == sorted(set(steps))


def test_a_newer_checkpoint_is_refused_by_name(tmp_path):
    np.savez(tmp_path / "step.npz", header=json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match=r"step\.npz has format 99"):
        read_checkpoint(tmp_path / "step.npz")


def test_a_reader_follows_a_live_run_past_a_removed_checkpoint(maze_copy, monkeypatch, caplog):
    checkpoints = Checkpoints(RunFolder(maze_copy))
    steps = checkpoints.steps()
    listings = iter([[1]])
    monkeypatch.setattr(checkpoints, "steps", lambda: next(listings, steps))
    assert checkpoints.latest().global_step == steps[-1] and not caplog.text


def test_logs_are_cut_after_their_last_whole_row(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b'{"n": 1}\n{"n": 2}\n\0\0\n{"n": 3}\n{"n": 2}')
    drop_last_rows(path, lambda row: row["n"] <= 2)
    assert path.read_bytes() == b'{"n": 1}\n{"n": 2}\n'
    drop_last_rows(path, lambda row: False)
    assert path.read_bytes() == b""


def test_a_new_run_starts_from_anothers_weights(train, command, tmp_path):
    source = train("source", hidden_sizes="5,3", learning_rate=0.1, env_kwargs={"limit": 4})
    flags = {k: v for k, v in QUICK.items() if k not in ("hidden_sizes", "env_type")}
    flags |= {"log_dir": tmp_path / "new", "initialize_from": source, "learning_rate": 0}
    assert "Weights from step 32" in command("train", **flags | {"max_timestep": 16})[1]
    old, new = (Checkpoints(RunFolder(each)).latest() for each in (source, tmp_path / "new"))
    assert_array_equal(new.weights["actor/head/0"], old.weights["actor/head/0"])
    assert (new.global_step, new.weights["optimizer/actor/0"]) == (16, 1)
    assert new.weights["normalizer/observation_0/0"] == 48

    other = flags | {
        "log_dir": tmp_path / "other",
        "initialize_from": source / "checkpoints/best.npz",
    }
    status, _, error = command("train", **other, hidden_sizes=7)
    assert status == 2 and "(2, 5) there and (2, 7) here" in error
    shutil.rmtree(source)
    assert "neither a run" in command("train", **other)[2] and not other["log_dir"].exists()
    assert command("train", **flags, resume=True)[0] == 0


def test_code_from_elsewhere_needs_naming_and_an_edit_is_noticed(
    train, command, tmp_path, monkeypatch
):
    source = tmp_path / "elsewhere" / "mine.py"
    source.parent.mkdir()
    source.write_text(
        "from tests.support.envs.basic import Corridor\nfrom keras.layers import Flatten\n"
    )
    named = {"env_type": f"{source}:Corridor", "network_configuration": f"{source}:Flatten"}
    folder, quick = train(**named), {"show_episodes": "none", "episode_count": 1}
    assert f"--trust_code={source}" in train.output

    def in_a_new_process(name, **flags):
        monkeypatch.setattr(imports, "loaded_files", {})
        monkeypatch.setattr(sys, "path", [each for each in sys.path if each != str(source.parent)])
        return command(name, **{"log_dir": folder} | flags)

    half_named = {"env_type": named["env_type"]}
    for name, flags in (
        *(("train", {}), ("test", {}), ("test", half_named), ("export", {})),
        ("train", {"log_dir": tmp_path / "new", "initialize_from": folder}),
    ):
        status, _, error = in_a_new_process(name, **flags)
        assert status == 2 and f"--trust_code={source}" in error
    assert in_a_new_process("train", **named)[0] == 0
    assert in_a_new_process("export", trust_code=source)[0] == 0
    assert in_a_new_process("test", trust_code=source.parent, **quick)[::2] == (0, "")

    source.write_text(source.read_text() + "# An edit.\n")
    assert "has been edited" in in_a_new_process("test", trust_code=source, **quick)[2]
    assert len(rows(folder / "test_statistics.log")) == 2
    flags = {"trust_code": source, "resume": True, "max_timestep": 33}
    assert "has been edited" in in_a_new_process("train", **flags)[2]
    (change,) = json.loads((folder / "config.json").read_text())["changes"]
    assert f"code of {source}:Corridor" in change["settings"]


def test_a_run_killed_before_its_first_checkpoint_keeps_its_settings(
    command, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        after(patch, WorkerGroup, "update", 1, kill)
        command("train", log_dir=tmp_path, **QUICK)
    assert (
        "on tests.support.envs.basic:Corridor"
        in command("train", log_dir=tmp_path, env_timeout=99)[1]
    )
    assert Checkpoints(RunFolder(tmp_path)).steps() == [32]


def test_a_damaged_best_checkpoint_is_set_aside(train, caplog):
    best = train() / "checkpoints/best.npz"
    best.write_bytes(b"PK")
    assert tfrl.train(config={"log_dir": best.parent.parent}).best_score is None
    assert "is damaged" in caplog.text and best.with_suffix(".damaged").read_bytes() == b"PK"
