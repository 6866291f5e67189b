"""A run's checkpoints: which are kept, which is chosen, and what damage does."""

import dataclasses
import re

import numpy as np
import pytest

from tests.support.task_runs import contents
from tfrl.runs.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint, read_checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def made_up(step):
    weights = {"actor/0": np.full((30, 4), step, np.float32), "critic/0": np.arange(50.0)}
    return Checkpoint(step, step // 16, weights, {"wall_time": 1.5}, {"rows": (np.ones(3), None)})


@pytest.fixture
def checkpoints(tmp_path):
    """Those of steps 16, 32 and 48. The best is from step 8."""
    checkpoints = Checkpoints(RunFolder(tmp_path))
    for step in (16, 32, 48):
        checkpoints.save(made_up(step), keep=3)
    checkpoints.save_best(made_up(8).as_best("step", 2.0, [1.0, 3.0]))
    return checkpoints


def names(folder):
    return sorted(re.sub(r"0000000|(?<=undone_)\d+_", "", p.name) for p in folder.glob("*/*"))


def test_a_checkpoint_is_read_as_it_was_saved(checkpoints):
    latest, best = checkpoints.latest(), checkpoints.best()
    assert (latest.global_step, latest.update_count, latest.progress["wall_time"]) == (48, 3, 1.5)
    np.testing.assert_equal(
        (latest.weights, latest.state), (made_up(48).weights, made_up(48).state)
    )
    assert (best.progress["best_score"], best.progress["best_returns"]) == (2, [1, 3])
    assert best.state == {} and checkpoints.kept_steps() == [8, 16, 32, 48]


@pytest.mark.parametrize(("choice", "step"), [("Latest", 48), ("best", 8), ("32", 32), ("8", 8)])
def test_a_choice_names_its_checkpoint(checkpoints, choice, step):
    assert checkpoints.choose(choice).global_step == step


def test_a_wrong_choice_is_told_the_right_ones(checkpoints, tmp_path):
    with pytest.raises(UserError, match="can be latest, best, 16, 32, 48"):
        checkpoints.choose("17")
    with pytest.raises(UserError, match="give latest, best or a step"):
        checkpoints.choose("newest")
    with pytest.raises(UserError, match="no checkpoint yet"):
        Checkpoints(RunFolder(tmp_path / "new")).choose("latest")


def test_a_save_drops_the_oldest_and_the_replay_files_that_nothing_names(checkpoints, tmp_path):
    for name in ("32", "48", "64", "64_3"):
        (tmp_path / f"checkpoints/replay_0000000{name}.npz").touch()
    checkpoints.save(dataclasses.replace(made_up(64), replay_file="replay_000000064.npz"), keep=2)
    kept = ["best", "replay_48", "replay_64", "step_48", "step_64"]
    assert names(tmp_path) == [f"{each}.npz" for each in kept]


def test_going_back_sets_aside_only_what_came_later(checkpoints, tmp_path):
    for step in (32, 48, 40):
        checkpoints.replace_best(made_up(step))
    checkpoints.set_aside_after(32)
    assert names(tmp_path) == [
        *("former_best_08.npz", "former_best_32.npz", "step_16.npz", "step_32.npz"),
        *("step_48.damaged", "undone_best.npz", "undone_former_best_48.npz"),
    ]


def test_no_flipped_byte_passes_unnoticed(checkpoints, tmp_path):
    path = tmp_path / "checkpoints/step_000000032.npz"
    good, whole, refused = read_checkpoint(path), path.read_bytes(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            np.testing.assert_equal(vars(read_checkpoint(path)), vars(good))
        except DamagedCheckpoint:
            refused += 1
    assert refused > 150


def test_a_checkpoint_that_lacks_an_array_is_damaged(checkpoints, tmp_path):
    path = tmp_path / "checkpoints/step_000000032.npz"
    with np.load(path) as stored:
        arrays = {name: stored[name] for name in stored if name != "critic/0"}
    np.savez(path, **arrays)
    with pytest.raises(DamagedCheckpoint):
        read_checkpoint(path)


def test_a_damaged_checkpoint_gives_way_to_the_one_before_it(checkpoints, tmp_path, caplog):
    *earlier, newest = sorted(tmp_path.glob("checkpoints/step_*"))
    newest.write_bytes(newest.read_bytes()[:-500])
    assert checkpoints.latest().global_step == checkpoints.latest().global_step == 32
    assert caplog.text.count(f"{newest} is damaged") == 1
    for path in earlier:
        path.write_bytes(b"PK")
    with pytest.raises(DamagedCheckpoint, match="step_000000016"):
        checkpoints.latest()


def test_a_failed_save_leaves_the_earlier_checkpoint_whole(checkpoints, tmp_path, monkeypatch):
    def half_written(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    before = contents(tmp_path)
    monkeypatch.setattr(np, "savez", half_written)
    with pytest.raises(OSError):
        checkpoints.save(made_up(48), keep=1)
    assert contents(tmp_path) == before


def test_a_reader_follows_a_live_run_past_a_removed_checkpoint(checkpoints, monkeypatch, caplog):
    steps = checkpoints.steps()
    listings = iter([[1]])
    monkeypatch.setattr(checkpoints, "steps", lambda: next(listings, steps))
    assert checkpoints.latest().global_step == steps[-1] and not caplog.text
